"""Fitting the constants to measurements. Pricing imports none of this, and so no scipy."""
