"""`Identifier`'s features and scoring in float64, with its default constants."""

import numpy as np
from scipy.ndimage import correlate, gaussian_filter
from scipy.special import expit

PADDING = 6
LBP_OFFSETS = [(0, 2), (-2, 2), (-2, 0), (-2, -2), (0, -2), (2, -2), (2, 0), (2, 2)]


def _crop_plane(plane, dy=0, dx=0):
    return plane[PADDING + dy : PADDING + dy + 96, PADDING + dx : PADDING + dx + 84]


def _pool_channels(channels, cell_size, radius):
    """Return (rows, columns, channels) sums, with weights that fall linearly from the center of each cell."""
    y_weights, x_weights = (
        np.maximum(1 - np.abs(np.arange(n) - np.arange((cell_size - 1) / 2, n, cell_size)[:, None]) / radius, 0)
        for n in (96, 84)
    )
    return np.stack([y_weights @ channel @ x_weights.T for channel in channels], axis=2)


def _compute_edge_channels(band_pass):
    dx = _crop_plane(band_pass, 0, 1) - _crop_plane(band_pass, 0, -1)
    dy = _crop_plane(band_pass, 1) - _crop_plane(band_pass, -1)
    magnitude = np.hypot(dx, dy)
    channels = []
    for sign_mask in (_crop_plane(band_pass) >= 1e-5, _crop_plane(band_pass) < 1e-5):
        for direction in np.arange(8) * np.pi / 4:
            angle = np.abs(np.angle((dx + 1j * dy) * np.exp(-1j * direction)))
            component = magnitude * np.sin(np.maximum(np.pi / 4 - angle, 0)) / np.sin(np.pi / 4)  # the law of sines
            channels.append(sign_mask * component / (magnitude + 0.02))
    return channels


def _compute_curvature_channels(blurred):
    def shift_plane(dy, dx):
        return _crop_plane(blurred, dy, dx)

    xx = shift_plane(0, 1) + shift_plane(0, -1) - 2 * shift_plane(0, 0)
    yy = shift_plane(1, 0) + shift_plane(-1, 0) - 2 * shift_plane(0, 0)
    xy = (shift_plane(1, 1) + shift_plane(-1, -1) - shift_plane(1, -1) - shift_plane(-1, 1)) / 4
    magnitude = np.sqrt(xx**2 + yy**2 + 2 * xy**2 + 1e-8)
    channels = []
    for angle in np.arange(4) * np.pi / 4:
        curvature = np.cos(angle) ** 2 * xx + np.sin(angle) ** 2 * yy + np.sin(2 * angle) * xy
        channels += [np.maximum(sign * curvature, 0) ** 2 / magnitude / (magnitude + 0.02) for sign in (1, -1)]
    return channels


def _compute_pattern_channels(blurred):
    centers = _crop_plane(blurred)
    codes = sum((_crop_plane(blurred, *offset) >= centers - 1e-3) << bit for bit, offset in enumerate(LBP_OFFSETS))
    uniform = [code for code in range(256) if bin(code ^ (code >> 1 | code << 7 & 255)).count("1") <= 2]
    return [codes == code for code in uniform] + [~np.isin(codes, uniform)]


def extract_features(crop):
    """Return the (56, 155) features of a 96x84 crop."""
    plane = np.pad(crop.astype(float), PADDING, "edge")
    blurred = gaussian_filter(np.log(plane + 1), 0.8, radius=2)
    band_pass = blurred - gaussian_filter(np.log(plane + 1), 1.5, radius=4)
    histograms = [
        _pool_channels(channels, 6, 6).reshape(8, 2, 7, 2, -1).swapaxes(1, 2).reshape(56, -1)
        for channels in (_compute_edge_channels(band_pass), _compute_curvature_channels(blurred))
    ]
    pattern_channels = _compute_pattern_channels(gaussian_filter(plane, 0.5, radius=1))
    histograms.append(_pool_channels(pattern_channels, 12, 9).reshape(56, -1))
    return np.hstack([np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + 0.1) / 3) for counts in histograms])


def compute_orientation_field(frame):
    """Return the (4, 48, 44) field of a 144x132 frame."""
    dy, dx = np.gradient(gaussian_filter(np.log(np.pad(frame, PADDING, "edge") + 4.0), 0.5, radius=1))
    energy = dx**2 + dy**2
    face_samples = slice(PADDING + 24, -PADDING - 24, 4)
    median_energy = np.sort(energy[face_samples, face_samples], axis=None)[252]
    unit = (dx + 1j * dy) / np.sqrt(energy + 0.09 * median_energy + 2.5e-9)

    channels = 0.7 * unit.real, 0.7 * unit.imag, (unit**2).real, (unit**2).imag
    field_samples = slice(PADDING + 1, -PADDING, 3)
    return np.stack([gaussian_filter(plane, 1.5, radius=4)[field_samples, field_samples] for plane in channels])


def compute_field_weights(warped, target, coverage):
    """Return each pixel's weight, from the local cosine between two (4, 32, 28) fields."""

    def dot_locally(a, b):
        return gaussian_filter((a * b.astype(float)).sum(axis=0) * coverage, 2, mode="nearest", radius=5)

    cosine = dot_locally(warped, target) / np.sqrt(dot_locally(warped, warped) * dot_locally(target, target) + 1e-8)
    return np.clip(cosine / max(np.sort(cosine[::2, ::2].ravel())[156], 0.05), 0, 1) ** 2


ROW, COLUMN = np.indices((8, 7)).reshape(2, -1)
RADIUS = np.hypot((ROW - 3.5) / 4, (COLUMN - 3) / 3.5)
REGIONS = [ROW < 4, ROW >= 4, COLUMN < 3, COLUMN > 3, (ROW < 2) | (ROW > 4), RADIUS < 0.75, RADIUS < 0.55]
REGION_BIASES = np.array([0, 0, 0, 0, 0, 0.015, 0.03])


def _compute_ridge_residuals(atoms, faces):
    """Return the residuals of ridge coding, for `faces` of any shape that flattens to rows as long as an atom."""
    rows = faces.reshape(-1, atoms.shape[1])
    coefficients = np.linalg.solve(atoms @ atoms.T + np.eye(len(atoms)), atoms @ rows.T)
    return (rows - coefficients.T @ atoms).reshape(faces.shape)


def _smooth_blocks(values):
    taps = [0.15, 0.7, 0.15]
    return correlate(values.reshape(8, 7), np.outer(taps, taps), mode="nearest").ravel()


def _extract_texture(face):
    """Return the part of `face` that its neighboring blocks predict."""
    residual = face.reshape(8, 7, -1)
    for shape in ((3, 1, 1), (1, 3, 1)):
        neighbors = correlate(residual, np.reshape([1.0, 0, 1], shape), mode="constant")
        residual = residual - max(np.vdot(residual, neighbors), 0) / np.vdot(neighbors, neighbors) * neighbors
    return face - residual.reshape(face.shape)


def reconstruct_face(face, centered_mean_face, atoms):
    """Return the face with low-weight blocks reconstructed, its residual energy, block weights and residual scale."""
    mean_face_energies = _smooth_blocks(np.sum(centered_mean_face**2, axis=1))
    similarities = 1 + _smooth_blocks(np.sum(face * centered_mean_face, axis=1)) / mean_face_energies
    attenuated = face * np.clip(similarities / max(np.sort(similarities)[42], 0.2), 0.05, 1)[:, None]
    projection = attenuated - _compute_ridge_residuals(atoms, attenuated)

    residuals = np.sum((face - projection) ** 2, axis=1)
    scaled_residuals = _smooth_blocks(residuals) * np.exp(-np.clip(similarities, -1, 0.6))
    residual_scale = np.sort(scaled_residuals)[16] + 1e-4
    weights = expit(7 * (1 - scaled_residuals / (1.2 * residual_scale)))
    reconstruction = 0.6 * projection + 1.5 * weights[:, None] * (face - projection)
    return reconstruction, weights**2 @ residuals + 0.01, weights, residual_scale


def compute_cosines(dot_products, residual_energies):
    """Return the (M, C) cosines of M crops with C unit-norm templates."""
    return dot_products / np.sqrt(dot_products.astype(float) ** 2 + residual_energies[:, None])


def compute_crop_weights(cosines, residual_scales, alignment_penalties, exponents=(7, 5, 16)):
    """Return each crop's weight in the fusion. `exponents` has one entry for each of the other arguments."""
    cosine_exponent, residual_exponent, penalty_weight = exponents
    numerators = np.maximum(cosines.max(axis=1), 1e-6) ** cosine_exponent
    penalties = alignment_penalties.astype(float)
    return numerators / residual_scales.astype(float) ** residual_exponent / np.exp(penalty_weight * penalties)


class ReferenceIdentifier:
    """The scores of one unaligned crop, for a gallery of fewer than 100 images.

    Each array of features is (2, N, 56, 155), for the faces and for their mirror images. `augmentation_deltas` are the
    changes that augmentation made to the features of some images, and `generated` are the features of generated faces.
    """

    def __init__(self, features, labels, augmentation_deltas, generated):
        _, class_indices, images_per_class = np.unique(labels, return_inverse=True, return_counts=True)
        class_count = len(images_per_class)
        means = np.stack([features[:, class_indices == index].mean(axis=1) for index in range(class_count)], axis=1)
        grand_mean = means.mean(axis=(0, 1))
        self.mean_face = grand_mean + (grand_mean.mean(axis=0) - grand_mean) / (1 + class_count) ** 2

        class_sizes = images_per_class[class_indices]
        gallery_weights = np.r_[np.full(class_count, 0.3), np.minimum(5 / class_sizes[class_sizes > 1], 1)]
        prior_weights = [np.full(120, total / 120) for total in (0.15 * gallery_weights.sum() + 1, 1)]
        within_class = (features - means[:, class_indices])[:, class_sizes > 1]
        centered_generated = generated - generated.mean(axis=1, keepdims=True)
        rows = np.concatenate([means - self.mean_face, within_class, augmentation_deltas, centered_generated], axis=1)
        rows *= np.sqrt(np.concatenate([gallery_weights, *prior_weights]))[:, None, None]

        blocks = rows.reshape(-1, 155)
        eigenvalues, eigenvectors = (array[..., -96:] for array in np.linalg.eigh(blocks.T @ blocks))
        self.block_projection = eigenvectors / np.sqrt(eigenvalues / eigenvalues.mean() + 0.2)
        original, mirrored = (rows @ self.block_projection).reshape(2, rows.shape[1], -1)
        atoms = np.r_[original + mirrored, original - mirrored] / np.sqrt(np.sum((original + mirrored) ** 2) / 2000)
        self.leading_atoms = np.linalg.eigh(atoms @ atoms.T).eigenvectors[:, -160:].T @ atoms
        self.centered_mean_face = (self.mean_face - self.mean_face.mean(axis=0)) @ self.block_projection

        mirror_fraction = (7 / (7 + images_per_class) / 2)[:, None, None]
        self.class_faces = self.project_features((1 - mirror_fraction) * means[0] + mirror_fraction * means[1])
        residuals = _compute_ridge_residuals(atoms, self.class_faces)
        textures = np.stack([_extract_texture(residual) for residual in residuals])
        self.templates = residuals - _compute_ridge_residuals(self.leading_atoms, textures)
        texture_energies = np.sum(residuals * textures, axis=2) @ np.transpose(REGIONS)
        region_energies = np.sum(residuals**2, axis=2) @ np.transpose(REGIONS)
        self.texture_fractions = np.min(texture_energies / region_energies, axis=1)

    def project_features(self, features):
        return (features - self.mean_face) @ self.block_projection

    def compare_with_templates(self, face):
        """Return a projected face's cosine with each class, and its block weights."""
        features, residual_energy, weights, _ = reconstruct_face(face, self.centered_mean_face, self.leading_atoms)
        products = np.array([np.vdot(features, template) / np.linalg.norm(template) for template in self.templates])
        return products / np.sqrt(products**2 + residual_energy), weights

    def _compute_region_similarities(self, face):
        mean = self.centered_mean_face
        return np.array([1 + np.vdot(face[region], mean[region]) / np.sum(mean[region] ** 2) for region in REGIONS])

    def _compute_region_cosine(self, face, class_index, region):
        atoms = self.leading_atoms.reshape(160, 56, -1)[:, region].reshape(160, -1)
        template = _compute_ridge_residuals(atoms, self.class_faces[class_index][region])
        template /= np.linalg.norm(template)
        residual = _compute_ridge_residuals(atoms, face[region])
        residual += np.vdot(face[region] - residual, template) * template  # restores what the class's atom explained
        return np.vdot(residual, template) / np.linalg.norm(residual)

    def compute_scores(self, features):
        face = self.project_features(features)
        cosines, block_weights = self.compare_with_templates(face)
        best_class, *cohort = np.argsort(-cosines)[:6]
        margin = cosines[best_class] - np.maximum(cosines[cohort], 0).sum() / 5

        region_cosines = np.array([self._compute_region_cosine(face, best_class, region) for region in REGIONS])
        region_weights = np.array([block_weights[region].mean() for region in REGIONS])
        probe_similarities = self._compute_region_similarities(face)
        class_similarities = self._compute_region_similarities(self.class_faces[best_class])

        best_region = np.argmax(region_cosines - REGION_BIASES)
        similarity_compensation = 0.25 * np.maximum(np.minimum(class_similarities, 1) - probe_similarities - 0.35, 0)
        weight_compensation = 0.3 * np.maximum(region_weights[best_region] - region_weights - 0.2, 0)
        worst_cosine = np.min(region_cosines + similarity_compensation + weight_compensation)
        gap = region_cosines[best_region] - REGION_BIASES[best_region] - worst_cosine
        margin -= np.clip((gap - 0.14) / 0.04, 0, 1) * max(margin - worst_cosine - 0.04, 0)

        outlier_score = 0.25 + 6 * max(self.texture_fractions[best_class] - 0.05, 0)
        outlier_score *= np.clip((1 - class_similarities.max()) / 0.2, 0, 1)
        return cosines - cosines[best_class] + margin - max(1 - probe_similarities.max(), 0) * outlier_score
