"""What ./dev test-sanitizers leaves out. docs/development.md says why."""

FIXTURES = {"torch_python", "lightning_env", "_shared_clusters"}
TESTS = (
    "test_store_torch.py",
    "test_install.py",
    "test_python_checkpoints.py::test_a_list_of_files_too_long",
    "test_input_limits.py::test_past_a_limit",
    "test_input_limits.py::test_the_plan_of_the_largest_job",
    "test_limits.py::test_a_low_hard_limit",
    "test_limits.py::test_every_tight_limit",
)


def suits(item):
    return FIXTURES.isdisjoint(item.fixturenames) and not f"{item.path.name}::{item.name}".startswith(TESTS)
