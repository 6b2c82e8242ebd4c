"""A gallery file holds no code. It holds each plug-in's outputs for fixed inputs, by which `load` verifies it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.fitting import fit_encoder
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.migrations import HEADER, Members
from fastrkr.gallery.serialization import FEATURE_DTYPES, get_array
from fastrkr.methods.base import Method
from fastrkr.plug_ins import Fingerprint, PlugInError, get_plug_in_name


def export_fingerprints(gallery: Gallery) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header's "plug_ins" entry, and the members that it describes."""
    entries = {}
    members: dict[str, Any] = {}
    for option, adapter in gallery.method.plug_ins.items():
        fingerprint = adapter.compute_fingerprint(
            adapter.create_fingerprint_inputs(gallery.input_format, gallery.matcher)
        )
        entries[option] = fingerprint._asdict() | {
            "inputs": fingerprint.inputs.shape,
            "outputs": fingerprint.outputs.shape,
        }
        members |= {
            f"{option}_inputs.npy": fingerprint.inputs,
            f"{option}_outputs.npy": fingerprint.outputs.astype("<f8"),
        }
    return entries, members


def read_fingerprints(members: Members) -> dict[str, Fingerprint]:
    return {
        option: Fingerprint(
            str(entry["name"]),
            get_array(members, f"{option}_inputs.npy", FEATURE_DTYPES, *entry["inputs"]),
            get_array(members, f"{option}_outputs.npy", ("<f8",), *entry["outputs"]),
            entry["block_sizes"],
        )
        for option, entry in members[HEADER]["plug_ins"].items()
    }


def check_plug_in_options(saved: Mapping[str, Fingerprint], plug_ins: Mapping[str, Any]) -> None:
    """Raise unless a plug-in was passed for exactly the options that the gallery was saved with."""
    for option in saved.keys() - plug_ins.keys():
        command_line_hint = ", or with --embedder DIRECTORY" * (option == "embedder")
        raise PlugInError(
            f"the gallery was saved with {option}={saved[option].name}, and a file holds no code; pass it again, as "
            f"load(path, {option}=...){command_line_hint}"
        )
    for option in plug_ins.keys() - saved.keys():
        raise PlugInError(
            f"load() received {option}={get_plug_in_name(plug_ins[option])}, but the gallery was saved without that "
            "plug-in; omit it, or enroll a new gallery with it"
        )


def _find_mismatch(method: Method[Any], saved: Mapping[str, Fingerprint]) -> str | None:
    """Return the first option whose plug-in does not reproduce its saved fingerprint."""
    mismatches = (
        option
        for option, fingerprint in saved.items()
        if not fingerprint.is_close_to(method.plug_ins[option].compute_fingerprint(fingerprint.inputs))
    )
    return next(mismatches, None)


def verify_plug_ins(method: Method[Any], enrollment: EnrollmentSet, saved: Mapping[str, Fingerprint]) -> Method[Any]:
    """Return the method with the saved plug-ins. A transformer is fitted again, or else must already be fitted."""
    fitted_method = fit_encoder(method, enrollment)
    if (option := _find_mismatch(fitted_method, saved)) is None:
        return fitted_method
    if method.encoder and fitted_method is not method:
        with suppress(Exception):  # an unfitted transformer may raise anything
            if _find_mismatch(method, saved) is None:
                return replace(method, encoder=replace(method.encoder, is_fitted=True))

    random_fit_hint = " If its fit is random, pass the saved model's fitted features_." * (option == "features")
    raise PlugInError(
        f"the gallery was saved with {option}={saved[option].name}, and this {method.plug_ins[option].name} returns "
        f"different outputs.{random_fit_hint} Pass the same plug-in, with the same settings and weights, or enroll a "
        "new gallery"
    )
