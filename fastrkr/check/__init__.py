"""The self-test's runner, float64 references and cached results. Each layer supplies the cases for its own code."""
