"""./dev bench: dlrun beside the launchers that it replaces. docs/benchmarks.md has the method."""
