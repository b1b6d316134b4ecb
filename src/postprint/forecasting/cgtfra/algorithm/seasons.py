"""Find a table's seasons, in rows, and a series' usual shape over one."""

import numpy as np
import pandas as pd
from scipy import fft, ndimage, signal

from postprint.core.arrays import Floats
from .grids import DAY, Frequency

Seasons = tuple[float, ...]

_YEAR = 365.25
_SAMPLED_SERIES = 50
_SAMPLED_ROWS = 30_000


def find_seasons(values: Floats, frequency: Frequency, given: int | None) -> Seasons:
    """Return no season, one, or a short and a long one. A year need not be whole rows.

    The first is the one given, the calendar's, or else a peak of the autocorrelation. The second
    must show in what is left when the first is averaged out.

    Examples:
        >>> rows = np.arange(2_000)[:, None]
        >>> load = np.sin(2 * np.pi * rows / 24) + (rows // 24 % 7 > 4)
        >>> find_seasons(load, Frequency("step"), None)
        (24.0, 168.0)
    """
    sample = values[-_SAMPLED_ROWS:, :: -(-values.shape[1] // _SAMPLED_SERIES)]
    sample = pd.DataFrame(sample).interpolate(limit_area="inside").to_numpy()
    series = [x for column in sample.T if len(x := column[~np.isnan(column)]) > 3 and np.ptp(x)]
    series = [x / np.abs(x).max() for x in series]
    first = given or (frequency.season if frequency.season > 1 else _peak(series, 2))
    if first == 1:
        return ()
    if not given and frequency.unit == "microsecond" and frequency.count == 7 * DAY:
        return (_YEAR / 7,)
    smooth = [ndimage.uniform_filter1d(x, first) for x in series]
    cycles = [cycle for cycle in _calendar_cycles(frequency) if cycle > 2 * first]
    second = next((cycle for cycle in cycles if _repeats(smooth, cycle)), 1.0)
    if not frequency.is_dated:
        second = _peak(smooth, 3 * first)
        if (
            abs(second - (nearest := round(second / first) * first)) < first / 4
            and second < 60 * first
        ):
            second = nearest if first >= 12 or second < 10 * first else second
    return (float(first), float(second)) if second > first else (float(first),)


def seasonal_shape(values: Floats, period: float) -> Floats:
    """Return a season's shape over one cycle that starts after the last value.

    It is the mean of the detrended cycles, with each harmonic shrunk by how much the cycles
    disagree on it. With under two cycles it is flat.
    """
    width, cycles = round(period), int(len(values) / period)
    if cycles < 2:
        return np.zeros(width)
    detrended = values - _trend(values, width)
    starts = (len(values) - np.round(period * np.arange(1, cycles + 1)).astype(int)).clip(0)
    harmonics = fft.rfft(detrended[np.minimum(starts[:, None] + np.arange(width), len(values) - 1)])
    mean, noise = harmonics.mean(axis=0), harmonics.var(axis=0, ddof=1) / cycles
    noise[0] = noise[1]
    noise, power = ndimage.uniform_filter1d(noise, 5), np.abs(mean) ** 2
    # Of hundreds of harmonics many pass by chance, so their neighbors must bear them out.
    nearby = ndimage.uniform_filter1d(power, 5) if width > 24 else power
    kept = 1 - np.divide(
        1.5 * noise, np.minimum(power, 2 * nearby), np.ones_like(power), where=power * nearby > 0
    )
    kept[0] = 0
    return np.asarray(fft.irfft(mean * kept.clip(0, 1), width))


def _trend(values: Floats, width: int) -> Floats:
    """Return the centered moving average, continued straight over the half cycle at each end."""
    kernel = np.ones(width) if width % 2 else np.convolve(np.ones(width), [0.5, 0.5])
    middle, half = signal.convolve(values, kernel / width, "valid"), len(kernel) // 2
    reach, steps = min(width, len(middle) - 1), np.arange(1, half + 1)
    before = middle[0] - (middle[reach] - middle[0]) / max(reach, 1) * steps[::-1]
    after = middle[-1] + (middle[-1] - middle[-1 - reach]) / max(reach, 1) * steps
    return np.concatenate([before, middle, after])


def _calendar_cycles(frequency: Frequency) -> list[float]:
    if frequency.unit == "microsecond":
        return [days * DAY / frequency.count for days in (1, 7, _YEAR)]
    if frequency.unit == "weekday":
        return [_YEAR / 7 * frequency.weekmask.count("1") / frequency.count]
    return [12 / frequency.count] if frequency.unit == "month" else []


def _repeats(series: list[Floats], period: float) -> bool:
    """Return whether the detrended series resemble themselves a period earlier."""
    lag = round(period)
    detrended = [x - _trend(x, lag) for x in series if len(x) >= 2 * lag - 1]
    found = [x[lag:] @ x[:-lag] / (x @ x) * len(x) / (len(x) - lag) for x in detrended if x.any()]
    return bool(found) and bool(np.quantile(found, 0.75) > 0.2)


def _peak(series: list[Floats], least: int) -> int:
    """Return the first clear peak of the mean autocorrelation from `least` rows on; or 1."""
    most = int(np.median([len(x) for x in series])) * 2 // 5 if series else 0
    # Each pass looks at longer lags, and removes only what is slower than those.
    for reach in (30, 120, 480, 1_920, 7_680):
        top = min(reach, most)
        if top > least:
            found = _autocorrelation(series, top)
            lags, about = signal.find_peaks(found[: top + 1], height=0.3, prominence=0.3)
            heights = about["peak_heights"] * (lags >= least)
            if heights.any():
                lag = int(lags[np.argmax(heights >= 0.6 * heights.max())])
                # Noise blurs one peak more than it does the peaks at its multiples.
                near = np.arange(lag - lag // 10, lag + lag // 10 + 1)
                multiples = np.arange(1, min((len(found) - 1) // near[-1], 4) + 1)
                return int(near[found[np.outer(near, multiples)].sum(axis=1).argmax()])
        if reach >= most:
            break
    return 1


def _autocorrelation(series: list[Floats], top: int) -> Floats:
    """Return the mean autocorrelation up to four times `top`, less any slower drift."""
    total, count = np.zeros(4 * top + 2), 0
    for values in series:
        if len(values) > 2 * top and (rest := values - _trend(values, top)).any():
            products = signal.correlate(rest, rest)[len(rest) - 1 :][: len(total)]
            total[: len(products)] += products / products[0]
            count += 1
    return total / max(count, 1)
