"""lhsim: schedule and simulate one step of a distributed model.

    import simulator as sim

    sim.run("mixtral_8x7b_2x8").step_time_us

__init__.pyi lists the whole public surface. Each name is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
