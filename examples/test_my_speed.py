"""Time your method against fastrkr. Copy this file into bench/, and run: python -m bench.speed -k "batch or mine" """

from sklearn.neighbors import KNeighborsClassifier


def test_mine(timed, batch):
    model = KNeighborsClassifier(1).fit(batch.gallery.reshape(len(batch.gallery), -1), batch.labels)
    probes = batch.probes[:500].reshape(500, -1)
    timed("batch", "nearest pixels", lambda: model.predict(probes), 500, "probes", truth=batch.truth[:500])
