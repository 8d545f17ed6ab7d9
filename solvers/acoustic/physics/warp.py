"""Moving the frequencies of sampled signals, in n log n time, and the exact transpose of that.

The spectrum is needed between the frequencies of an FFT. So the signal is padded to twice its
length, and its FFT is interpolated by a Kaiser-Bessel kernel. The signal is first divided by that
kernel's own transform, which leaves an error of about 1e-7.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .quantities import Reals

_REACH = 4  # the kernel's half-width, in frequencies of the FFT
_SHAPE = np.pi * np.sqrt((1.5 * _REACH) ** 2 - 0.8)
_LEAST_SIZE = 64  # Then the kernel stays short of the Nyquist frequency.


class Warp:
    """A linear map from signals of `length` samples to periodic ones of `period` samples.

    Harmonic k of the result is `gains[k]` times the signal's spectrum at `frequencies[k]`, in
    radians a sample from 0 to 2.5. Higher harmonics are zero, and so is the result's Nyquist
    frequency. Signals are the columns of an array.

    >>> harmonics = 2 * np.pi * np.arange(3) / 9
    >>> delay = Warp(4, harmonics, np.exp(-2j * harmonics), 9, "float64")
    >>> int(delay(np.array([[0.0], [1.0], [0.0], [0.0]])).argmax())
    3
    """

    def __init__(
        self,
        length: int,
        frequencies: Reals,
        gains: NDArray[np.inexact],
        period: int,
        dtype: DTypeLike,
    ) -> None:
        from scipy.fft import next_fast_len
        from scipy.sparse import csr_array
        from scipy.special import i0

        self.period, self._length, self._dtype = period, length, np.dtype(dtype)
        self._size = size = next_fast_len(max(2 * length, _LEAST_SIZE), real=True)
        # The kernel is exact about time 0, so the signal's middle is moved there.
        self._middle = middle = length // 2
        self._complex = np.result_type(dtype, np.complex64)
        self._gains = (gains * np.exp(-1j * middle * frequencies)).astype(self._complex)[:, None]
        root = np.sqrt(_SHAPE**2 - (2 * np.pi * _REACH / size * (np.arange(length) - middle)) ** 2)
        self._scales = (root * i0(_SHAPE) / (2 * _REACH * np.sinh(root))).astype(dtype)[:, None]

        places = frequencies * (size / (2 * np.pi))
        taps = np.floor(places).astype(np.int32)[:, None] + np.arange(1 - _REACH, _REACH + 1)
        weights = i0(_SHAPE * np.sqrt(1 - ((taps - places[:, None]) / _REACH) ** 2)) / i0(_SHAPE)
        self._used = int(taps.max()) + 1
        # Its first columns are for the negative frequencies that the kernel reaches.
        self._kernel = csr_array(
            (
                weights.astype(dtype).ravel(),
                taps.ravel() + _REACH,
                np.arange(0, taps.size + 1, 2 * _REACH),
            ),
            (len(frequencies), _REACH + self._used),
        )

    def __call__(self, signals: Reals) -> Reals:
        from scipy.fft import irfft, rfft

        padded, middle = np.zeros((self._size, signals.shape[1]), self._dtype), self._middle
        np.multiply(signals[middle:], self._scales[middle:], out=padded[: self._length - middle])
        np.multiply(signals[:middle], self._scales[:middle], out=padded[self._size - middle :])
        spectra = rfft(padded, axis=0)
        spectra = np.concatenate([spectra[_REACH:0:-1].conj(), spectra[: self._used]])
        harmonics = (self._kernel @ spectra.view(self._dtype)).view(self._complex)
        harmonics *= self._gains
        warped: Reals = irfft(harmonics, self.period, axis=0)
        return warped

    def transposed(self, periodic: Reals) -> Reals:
        from scipy.fft import irfft, rfft

        harmonics = rfft(periodic, axis=0)[: len(self._gains)] * self._gains.conj()
        # A real transform counts each frequency twice, except for 0.
        harmonics[0] /= 2
        both = (self._kernel.T @ harmonics.view(self._dtype)).view(self._complex)
        spectra = both[_REACH:]
        spectra[_REACH:0:-1] += both[:_REACH].conj()
        spectra[0] *= 2
        padded, middle = irfft(spectra, self._size, axis=0), self._middle
        signals = np.concatenate([padded[self._size - middle :], padded[: self._length - middle]])
        signals *= self._scales * (self._size / self.period)
        return signals
