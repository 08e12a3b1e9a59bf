"""Which cost model schedules best: on one module, or over a suite of them."""
