"""Every metric the plain way: whole grey images, float64, NumPy and SciPy, nothing shared.

Inputs are on the 0–255 scale and must have some texture; degenerate cases are not handled.
Gaussian windows are applied one axis at a time.
"""

import numpy as np
from scipy import ndimage, signal, special, stats

SOBEL = np.outer([1, 2, 1], [-1, 0, 1])


def sobel(image):
    return signal.convolve2d(image, SOBEL, "same"), signal.convolve2d(image, -SOBEL.T, "same")


def gaussian(size, sigma):
    return stats.norm.pdf(np.arange(size) - size // 2, scale=sigma)


def blur(image, taps):
    down = ndimage.correlate1d(image, taps, axis=0, mode="constant")
    return ndimage.correlate1d(down, taps, axis=1, mode="constant")


def window_mean(image, taps):
    whole = slice(len(taps) // 2, -((len(taps) - 1) // 2))
    return blur(image, taps / taps.sum())[whole, whole]


def square_window_mean(image, taps):
    """The same by one 2-D convolution, as published evaluators do it."""
    return signal.convolve2d(image, np.outer(taps, taps) / taps.sum() ** 2, "valid")


def window_moments(x, y, taps, window_mean=window_mean):
    mean_x, mean_y = window_mean(x, taps), window_mean(y, taps)
    return (
        mean_x,
        mean_y,
        window_mean(x * x, taps) - mean_x**2,
        window_mean(y * y, taps) - mean_y**2,
        window_mean(x * y, taps) - mean_x * mean_y,
    )


def exact_moments(x, y, taps):
    """The same, measured from each window's own centre, so that a flat one has no variance."""
    size, weights = len(taps), np.outer(taps, taps).ravel() / taps.sum() ** 2
    views = [np.lib.stride_tricks.sliding_window_view(z, (size, size)) for z in (x, y)]
    centres = [view[..., size // 2, size // 2] for view in views]
    dx, dy = (v.reshape(*c.shape, -1) - c[..., None] for v, c in zip(views, centres, strict=True))
    mean_x, mean_y = dx @ weights, dy @ weights
    pairs = (dx, dx, mean_x**2), (dy, dy, mean_y**2), (dx, dy, mean_x * mean_y)
    return centres[0] + mean_x, centres[1] + mean_y, *(p * q @ weights - m for p, q, m in pairs)


def stretch(image):
    return np.floor((image - image.min()) / np.ptp(image) * 255 + 0.5)


def cycles(shape):
    return np.hypot(*np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"))


def spectral(image, gain):
    return np.fft.ifft2(np.fft.fft2(image) * gain).real


def ratio(x, y):
    return np.divide(np.minimum(x, y), np.maximum(x, y), out=np.ones_like(x), where=x != y)


def correlation(x, y):
    return np.corrcoef(x.ravel(), y.ravel())[0, 1]


def edge_terms(a, b, fused, *more, ratio=ratio):
    """The edge strength kept from each source, and the strength of all."""

    def edges(image):
        sx, sy = sobel(image)
        slope = np.divide(sy, sx, out=np.full_like(sx, np.inf), where=sx != 0)
        return np.hypot(sx, sy), np.arctan(slope)

    def kept(strength, angle):
        agreement = 1 - np.abs(angle - fused_angle) / (np.pi / 2)
        by_strength = 0.9994 / (1 + np.exp(-15 * (ratio(strength, fused_strength) - 0.5)))
        return strength * by_strength * 0.9879 / (1 + np.exp(-22 * (agreement - 0.8)))

    (fused_strength, fused_angle), *sources = map(edges, (fused, a, b, *more))
    return *(kept(*source) for source in sources), sum(strength for strength, _ in sources)


def qabf(a, b, fused, *more):
    *kept, strength = edge_terms(a, b, fused, *more)
    return sum(kept).sum() / strength.sum()


def exclusive_a(a, b, fused):
    def compute_gradient(image):
        dy, dx = (ndimage.sobel(image, axis, mode="nearest") for axis in (0, 1))
        # As in Q^AB/F, a pixel without a gradient has the angle π/2.
        return np.hypot(dx, dy), np.where(dx == 0, np.pi / 2, np.arctan2(dy, dx))

    (g_a, angle_a), (g_b, _), (g_fused, angle_fused) = map(compute_gradient, (a, b, fused))
    agreement = 1 - np.abs(np.angle(np.exp(2j * (angle_a - angle_fused)))) / np.pi
    by_strength = 0.9994 * special.expit(15 * (ratio(g_a, g_fused) - 0.5))
    by_angle = 0.9879 * special.expit(22 * (agreement - 0.8))
    return np.average(by_strength * by_angle, weights=np.maximum(g_a - 2 * g_b, 0))


def exclusive_b(a, b, fused):
    return exclusive_a(b, a, fused)


def qcb(a, b, fused, *more):
    r = cycles(a.shape) / 15
    gain = np.exp(-((r / 15.3870) ** 2)) - 0.7622 * np.exp(-((r / 1.3456) ** 2))

    def contrast(image):
        seen = spectral(stretch(image), gain)
        c = np.abs(blur(seen, gaussian(31, 2)) / blur(seen, gaussian(31, 4)) - 1)
        return c**3 / (c**2 + 1e-4)

    cf, *sources = map(contrast, (fused, a, b, *more))
    return np.mean(sum(c**2 * ratio(c, cf) for c in sources) / sum(c**2 for c in sources))


def qcv(a, b, fused, *more):
    def blocks(image):
        padded = np.pad(image, [(0, -n % 16) for n in image.shape])
        return padded.reshape(len(padded) // 16, 16, -1, 16).sum((1, 3))

    r = cycles(a.shape) / 4
    gain = 2.6 * (0.0192 + 0.144 * r) * np.exp(-((0.144 * r) ** 1.1))
    sources, fused = [stretch(x) for x in (a, b, *more)], stretch(fused)
    saliency = [blocks(np.hypot(*sobel(source)) ** 5) for source in sources]
    error = [blocks(spectral(source - fused, gain) ** 2) / 256 for source in sources]
    return np.average(error, weights=saliency)


def vif(a, b, fused, *more, window_mean=window_mean):
    def fidelity(x, y):
        kept = offered = 0
        for size in (17, 9, 5, 3):
            taps = gaussian(size, size / 5)
            if size < 17:
                x, y = window_mean(x, taps)[::2, ::2], window_mean(y, taps)[::2, ::2]
            _, _, var_x, var_y, covariance = window_moments(x, y, taps, window_mean)
            var_x = np.maximum(var_x, 0)
            gain = np.where(var_x > 1e-10, np.maximum(covariance, 0) / (var_x + 1e-10), 0)
            noise = np.maximum(var_y - gain * covariance, 0)
            kept += np.log10(1 + gain**2 * var_x / (noise + 2)).sum()
            offered += np.log10(1 + var_x / 2).sum()
        return kept / offered

    return sum(fidelity(x, fused) for x in (a, b, *more))


def ssim(a, b, fused, *more):
    def similarity(x):
        mean_x, mean_y, var_x, var_y, covariance = window_moments(x, fused, gaussian(11, 1.5))
        luminance = (2 * mean_x * mean_y + 2.55**2) / (mean_x**2 + mean_y**2 + 2.55**2)
        return np.mean(luminance * (2 * covariance + 7.65**2) / (var_x + var_y + 7.65**2))

    return sum(map(similarity, (a, b, *more)))


def mi(a, b, fused, *more):
    def information(x):
        joint, _, _ = np.histogram2d(x.ravel(), fused.ravel(), 256, [(0, 256)] * 2)
        return stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel() + 1e-300)

    return sum(map(information, (a, b, *more)))


def scd(a, b, fused):
    return correlation(fused - b, a) + correlation(fused - a, b)


def cc(a, b, fused, *more):
    return np.mean([correlation(x, fused) for x in (a, b, *more)])


def psnr(a, b, fused, *more):
    return 10 * np.log10(255**2 / np.mean([np.mean((x - fused) ** 2) for x in (a, b, *more)]))


def entropy(a, b, fused, *more):
    return stats.entropy(np.histogram(fused, 256, (0, 256))[0], base=2)


def sd(a, b, fused, *more):
    return fused.std()


def sf(a, b, fused, *more):
    return np.sqrt(np.mean(np.diff(fused, axis=0) ** 2) + np.mean(np.diff(fused, axis=1) ** 2))


def ag(a, b, fused, *more):
    return np.mean(np.hypot(*np.gradient(fused)) / np.sqrt(2))


def target(a, b, fused, *more):
    def contrast(image):
        spot, surround = (ndimage.gaussian_filter(image, sigma, truncate=5) for sigma in (2, 16))
        return (spot - surround).ravel()

    ir = contrast(a)
    brightest = np.argsort(ir)[-int(np.ceil(ir.size / 100)) :]
    return np.clip(contrast(fused)[brightest] / ir[brightest], 0, 1).mean()


def information(x, y):
    """Mutual, and the two images' own entropies together, in bits."""
    joint, _, _ = np.histogram2d(x.ravel(), y.ravel(), 256, [(0, 256)] * 2)
    own = stats.entropy(joint.sum(0), base=2) + stats.entropy(joint.sum(1), base=2)
    return own - stats.entropy(joint.ravel(), base=2), own


def qmi(a, b, fused, *more):
    pairs = (information(stretch(x), stretch(fused)) for x in (a, b, *more))
    return sum(2 * mutual / own for mutual, own in pairs)


def qncie(*images):
    images, matrix = list(map(stretch, images)), np.eye(len(images))
    for i, j in zip(*np.triu_indices(len(images), 1), strict=True):
        matrix[i, j] = matrix[j, i] = information(images[i], images[j])[0] / 8
    return 1 - stats.entropy(np.linalg.eigvalsh(matrix), base=256)


def qg(a, b, fused, *more):
    def edges(image):
        sx, sy = sobel(image)
        return np.hypot(sx, sy), np.arctan(sy / np.where(sx == 0, 1e-5, -sx))

    (g_f, angle_f), kept, offered = edges(fused), 0, 0
    for g, angle in map(edges, (a, b, *more)):
        by_strength = 0.9994 * special.expit(15 * (ratio(g, g_f) - 0.5))
        by_angle = 0.9879 * special.expit(22 * (0.2 - np.abs(angle - angle_f) * 2 / np.pi))
        kept, offered = kept + (g * by_strength * by_angle).sum(), offered + g.sum()
    return kept / offered


def log_gabor_bank(shape):
    """For each of six angles: its four filters, and the power of their even parts together."""
    y, x = np.meshgrid(*((np.arange(n) - n // 2) / (n - n % 2) for n in shape), indexing="ij")
    radius, theta = np.fft.ifftshift(np.hypot(x, y)), np.fft.ifftshift(np.arctan2(-y, x))
    radius[0, 0] = 1
    centred = np.hypot(*np.meshgrid(*((np.arange(n) - n // 2) / n for n in shape), indexing="ij"))
    low_pass = np.fft.fftshift(1 / (1 + (centred / 0.45) ** 30))
    low_pass[0, 0] = 0
    bands = [np.exp(-0.5 * (np.log(radius * 3 * 2.1**s) / np.log(0.55)) ** 2) for s in range(4)]
    for angle in np.arange(6) * np.pi / 6:
        turn = np.arctan2(np.sin(theta - angle), np.cos(theta - angle))
        filters = np.array(bands) * low_pass * np.exp(-0.5 * (turn / (np.pi / 6 / 1.2)) ** 2)
        yield angle, filters, (np.fft.ifft2(filters.sum(0)).real ** 2).sum() * radius.size


def phase_congruency(image, bank):
    spectrum, (energies, amplitudes, xx, yy, xy) = np.fft.fft2(image), np.zeros((5, *image.shape))
    for angle, filters, power in bank:
        responses = np.fft.ifft2(spectrum * filters)
        amplitude, total = np.abs(responses), responses.sum(0)
        aligned = responses * np.conj(total / (np.abs(total) + 1e-4))
        tau = np.sqrt(np.median(amplitude[0] ** 2) / np.log(2) / (filters[0] ** 2).sum() * power)
        noise = tau * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
        energy = np.maximum((aligned.real - np.abs(aligned.imag)).sum(0) - noise, 0)
        energy *= special.expit(10 * (amplitude.sum(0) / (amplitude.max(0) + 1e-4) / 4 - 0.5))
        x, y = (energy / amplitude.sum(0) * part for part in (np.cos(angle), np.sin(angle)))
        energies, amplitudes = energies + energy, amplitudes + amplitude.sum(0)
        xx, yy, xy = xx + x * x / 3, yy + y * y / 3, xy + x * y / 6
    gap = np.hypot(xy, xx - yy) + 1e-4
    return np.array([energies / (amplitudes + 1e-4), (xx + yy + gap) / 2, (xx + yy - gap) / 2])


def qp(a, b, fused):
    def correlations(source, feature):
        mask = source[0] > 0.1
        images = np.pad(mask * source[feature], 5), np.pad(fused[feature], 5)
        _, _, var_x, var_y, covariance = window_moments(*images, gaussian(11, 1.5))
        return mask * (covariance + 1e-4) / (np.sqrt(np.abs(var_x * var_y)) + 1e-4)

    bank = list(log_gabor_bank(a.shape))
    a, b, fused = (phase_congruency(image, bank) for image in (a, b, fused))
    best = np.where(a[0] > b[0], a, b)
    kept = [np.max([correlations(x, n) for x in (a, b, best)], axis=0).sum() for n in range(3)]
    return np.prod(np.divide(kept, (best[0] > 0.1).sum()))


def similarity_map(x, y, taps, c1, c2, window_moments=window_moments):
    """In each window: SSIM, its part without the means, and the variance of `x`."""
    mean_x, mean_y, var_x, var_y, covariance = window_moments(x, y, taps)
    structure = (2 * covariance + c2) / (var_x + var_y + c2)
    return (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1) * structure, structure, var_x


def qe(a, b, fused, *more):
    def quality(fused, *sources):
        maps = [similarity_map(x, fused, np.ones(8), 255e-6**2, 255e-6**2) for x in sources]
        similar, _, variance = np.swapaxes(maps, 0, 1)
        variance += 0.5 * (variance.sum(0) == 0)
        return np.average(np.average(similar, 0, variance), weights=variance.max(0))

    def edges(image):
        return np.hypot(*(ndimage.prewitt(image, axis, mode="constant") for axis in (0, 1)))

    images = fused, a, b, *more
    return quality(*images) * quality(*map(edges, images))


def qy(a, b, fused, window_moments=window_moments):
    (between, _, _), (to_a, _, var_a), (to_b, _, var_b) = (
        similarity_map(*pair, gaussian(7, 1.5), 2e-16, 2e-16, window_moments)
        for pair in ((a, b), (a, fused), (b, fused))
    )
    share = np.divide(var_a, var_a + var_b, out=np.full_like(var_a, 0.5), where=var_a + var_b != 0)
    return np.where(
        between >= 0.75, share * to_a + (1 - share) * to_b, np.maximum(to_a, to_b)
    ).mean()


def ei(a, b, fused, *more):
    return np.hypot(*(ndimage.sobel(fused, axis, mode="nearest") for axis in (0, 1))).mean()


def ce(a, b, fused, *more):
    q, *others = (np.histogram(x, 256, (0, 256))[0] / x.size for x in (fused, a, b, *more))
    return np.mean([special.rel_entr(p, q)[q > 0].sum() for p in others]) / np.log(2)


def rmse(a, b, fused, *more):
    return np.mean([np.sqrt(np.mean((x - fused) ** 2)) for x in (a, b, *more)])


def nabf(a, b, fused, *more):
    def edges(image):
        down, across = (ndimage.sobel(image, axis, mode="mirror") / 8 for axis in (0, 1))
        return np.sqrt(down**2 + across**2), np.arctan2(across, down) % np.pi

    (g_f, angle_f), lost, weights, is_artifact = edges(fused), 0, 0, True
    for g, angle in map(edges, (a, b, *more)):
        by_strength = 0.9999 * special.expit(19 * (ratio(g, g_f) - 0.5))
        agreement = np.abs(np.abs(angle - angle_f) - np.pi / 2) * 2 / np.pi
        kept = np.sqrt(by_strength * 0.9995 * special.expit(22 * (agreement - 0.5)))
        weight = np.where(g >= 2, g**1.5, 0.001)
        lost, weights, is_artifact = (
            lost + weight * (1 - kept),
            weights + weight,
            is_artifact & (g_f > g),
        )
    return lost[is_artifact].sum() / weights.sum()


def ms_ssim(a, b, fused, *more):
    def similarity(x, y):
        product = 1
        for scale, power in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
            short = [(0, max(11 - side, 0)) for side in x.shape]
            pair = (np.pad(z, short, "symmetric") if np.any(short) else z for z in (x, y))
            whole, structure, _ = similarity_map(*pair, gaussian(11, 1.5), 2.55**2, 7.65**2)
            product *= max((whole if scale == 4 else structure).mean(), 0) ** power
            x, y = (ndimage.uniform_filter(z, 2, origin=-1)[::2, ::2] for z in (x, y))
        return product

    return sum(similarity(x, fused) for x in (a, b, *more))


def viff(a, b, fused, *more):
    # In reverse, because the later source wins a tie.
    sources, score = [a, b, *more][::-1], 0
    for size, weight in zip((17, 9, 5, 3), (1, 0, 0.15, 1), strict=True):
        taps, terms = gaussian(size, size / 5), []
        if size < 17:
            fused, *sources = (window_mean(x, taps)[::2, ::2] for x in (fused, *sources))
        for source in sources if weight else ():
            _, _, var_x, var_y, covariance = window_moments(source, fused, taps)
            textured = np.minimum(var_x, var_y) >= 1e-10
            gain = textured * np.maximum(covariance, 0) / (np.abs(var_x) + 1e-10)
            noise = np.maximum(var_y - gain * covariance, 0) + 325.125
            terms += [(gain, np.log10(1 + gain**2 * var_x / noise), np.log10(1 + var_x / 325.125))]
        if weight:
            gain, *information = np.swapaxes(terms, 0, 1)
            kept, offered = (np.choose(gain.argmin(0), x) + 1e-7 for x in information)
            score += weight / 2.15 * kept.sum() / offered.sum()
    return score


def fmi(a, b, fused, *more):
    def windows(image):
        views = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
        return views.transpose(3, 2, 0, 1).reshape(9, -1)

    def describe(levels):
        heights = levels - levels.min(0) + (np.ptp(levels, axis=0) == 0)
        p, places = heights / heights.sum(0), np.arange(9)[:, None]
        spread = np.sqrt((p * (places - (p * places).sum(0)) ** 2).sum(0))
        return p, np.vstack([0 * p[0], heights.cumsum(0) / heights.sum(0)]), spread

    def over(x, y):
        return np.divide(x, y, out=np.zeros_like(x), where=np.abs(y) > 1e-13)

    def shared(x, y):
        (p, cdf_p, sd_p), (q, cdf_q, sd_q) = describe(x), describe(y)
        norms = [np.linalg.norm(z - 1 / 9, axis=0) for z in (p, q)]
        c = over(((p - 1 / 9) * (q - 1 / 9)).sum(0), norms[0] * norms[1])
        u, v = cdf_p[:, None], cdf_q[None]
        bound = np.where(c >= 0, np.minimum(u, v), np.maximum(u + v - 1, 0))
        part = over(c * sd_p * sd_q, (bound - u * v).sum((0, 1)))
        joint = part * np.diff(np.diff(bound, axis=0), axis=1) + (1 - part) * p[:, None] * q[None]
        own = (special.entr(p) + special.entr(q)).sum(0)
        mutual = own + special.xlogy(joint, np.abs(joint)).sum((0, 1))
        return np.where((x == y).all(0) | (sum(norms) == 0), 1, over(2 * mutual, own))

    # In runs, as all windows at once would take gigabytes.
    runs = [np.array_split(windows(x), 1 + x.size // 2000, axis=1) for x in (fused, a, b, *more)]
    return np.concatenate(
        [shared(*pair) for x in runs[1:] for pair in zip(x, runs[0], strict=True)]
    ).mean()


def truth_psnr(truth, fused):
    return 10 * np.log10(255**2 / np.mean((truth - fused) ** 2))


def truth_ssim(truth, fused):
    return similarity_map(truth, fused, gaussian(11, 1.5), 2.55**2, 7.65**2)[0].mean()


def flicker(a, b, fused, *more):
    """Each is (frames, height, width)."""
    blurred = ndimage.gaussian_filter(np.array([fused, a, b, *more]), (0, 0, 8, 8), mode="mirror")
    changes = np.abs(np.diff(blurred, axis=1))
    return np.maximum(changes[0] - changes[1:].max(0), 0).mean()


PLAIN = {
    metric.__name__: metric
    for metric in (qabf, qcb, qcv, vif, ssim, mi, scd, cc, psnr, entropy, sd, sf, ag, target)
}
# Those that are scored only when they are asked for.
FURTHER = {
    metric.__name__: metric
    for metric in (qmi, qncie, qg, qp, qe, qy, ei, ce, rmse, nabf, ms_ssim, viff, fmi)
} | {"exclusive_a": exclusive_a, "exclusive_b": exclusive_b}


def plain_scores(a, b, fused, keys=tuple(PLAIN), more=()):
    images = [np.asarray(image, np.float64) for image in (a, b, fused, *more)]
    return {key: float((PLAIN | FURTHER)[key](*images)) for key in keys}


def textured_triple(shape, seed=0):
    """Two uint8 sources with detail at several scales, and a noisy blend of them."""
    rng = np.random.default_rng(seed)

    def texture():
        return sum(s * ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (1, 3, 9))

    a, b = texture(), texture()
    fused = 0.7 * a + 0.5 * b + rng.normal(scale=0.05, size=shape)
    return [np.clip(128 + 90 * image, 0, 255).astype(np.uint8) for image in (a, b, fused)]
