"""The subject-blocked sampler: its target, its warm-up and the scheduling of its chains."""
