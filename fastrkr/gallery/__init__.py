"""An enrolled gallery: its samples, threshold, identification and file. Nothing here imports scikit-learn."""
