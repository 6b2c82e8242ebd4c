"""The baseline methods of the two papers. Each has `fit(images, labels)` and `predict(images)`."""
