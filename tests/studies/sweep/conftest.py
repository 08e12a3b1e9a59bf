from tests.studies.small import study  # noqa: F401
