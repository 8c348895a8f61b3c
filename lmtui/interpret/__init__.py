"""Why a model said what it did: the lens, attention, heads, attribution and steering."""
