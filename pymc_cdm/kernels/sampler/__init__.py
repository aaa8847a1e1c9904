"""The updates of the subject-blocked sampler, as native code that releases the GIL."""
