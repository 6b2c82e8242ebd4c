"""Migrate from OpenCV's LBPH: change the line that creates the recognizer, and keep the model file."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from fastrkr import synthetic
from fastrkr.compat import LBPHFaceRecognizer_create

images, labels = synthetic.faces(10, 6)
opencv_model = cv2.face.LBPHFaceRecognizer_create(radius=2)
opencv_model.train(list(images[::2]), labels[::2].astype(np.int32))

with tempfile.TemporaryDirectory() as directory:
    opencv_model.write(str(Path(directory, "model.yml")))
    fastrkr_model = LBPHFaceRecognizer_create()
    fastrkr_model.read(Path(directory, "model.yml"))

print("OpenCV: ", opencv_model.predict(images[1]))
print("fastrkr:", fastrkr_model.predict(images[1]))
predicted_labels, distances = fastrkr_model.predict_batch(images[1::2])
print("same labels:", predicted_labels.tolist() == [opencv_model.predict(image)[0] for image in images[1::2]])
