"""HTML reports, evaluation metrics and plots."""
