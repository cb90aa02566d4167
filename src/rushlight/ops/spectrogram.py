"""Short-time Fourier transforms."""

from __future__ import annotations

from rushlight.core.checks import tensor_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.complex import view_as_real
from rushlight.ops.creation import arange
from rushlight.ops.fourier import fft, ifft, irfft, rfft
from rushlight.ops.padding import pad
from rushlight.ops.precision import autocast_wide

_LEAST_ENVELOPE = 1e-11


def _framing(
    name: str, input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window centred in a frame of `n_fft` points."""
    hop = n_fft // 4 if hop_length is None else hop_length
    length = n_fft if win_length is None else win_length
    if hop <= 0 or not 0 < length <= n_fft:
        raise RuntimeError(f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {length}, {n_fft}")
    if window is None:
        window = input.new_ones(length, dtype=input.dtype.to_real())
    if tensor_spec(name, window).shape != (length,):
        raise RuntimeError(f"{name}: expected a 1D window of win_length={length}, but got shape {window._spec.shape}")
    return hop, pad(window, ((n_fft - length) // 2, (n_fft - length + 1) // 2))


@autocast_wide
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    spec = tensor_spec("stft", input)
    if spec.ndim not in (1, 2) or not spec.dtype.is_differentiable:
        raise RuntimeError(f"stft: expected 1D or 2D floating point or complex values, not {spec.dtype} {spec.shape}")
    if align_to_window:
        raise NotImplementedError("stft: align_to_window is not implemented")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = spec.dtype.is_complex or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if onesided and is_complex:
        raise RuntimeError("stft: cannot have onesided output if window or input is complex")
    signal = pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode).squeeze(0) if center else input
    if n_fft > signal.shape[-1]:
        raise RuntimeError(f"stft: expected n_fft <= {signal.shape[-1]}, the length of the signal, but got {n_fft}")
    transform = fft if is_complex or onesided is False else rfft
    spectra = transform(signal.unfold(-1, n_fft, hop) * window, norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    spec = tensor_spec("istft", input)
    if spec.ndim not in (2, 3) or not spec.dtype.is_complex or not spec.numel:
        raise RuntimeError(f"istft: expected 2D or 3D complex spectra, as stft gives, not {spec.dtype} {spec.shape}")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins, count = spec.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {bins} frequencies do not match n_fft={n_fft} with onesided={onesided}")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError("istft: return_complex must be True for a complex window, and False for onesided input")
    frames = (ifft if return_complex else irfft)(input.mT, n_fft, norm="ortho" if normalized else None) * window

    places = (arange(count, device=spec.device).unsqueeze(1) * hop + arange(n_fft, device=spec.device)).flatten()
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    stop = total - start if length is None else start + length

    def overlap_add(parts: Tensor) -> Tensor:
        return parts.new_zeros(*parts.shape[:-2], total).index_add(-1, places, parts.flatten(-2))[..., start:stop]

    envelope = overlap_add((window * window).expand(count, n_fft))
    if (envelope.abs() < _LEAST_ENVELOPE).any():
        raise RuntimeError("istft: the windows leave gaps when they are overlapped and added, so there is no inverse")
    return pad(overlap_add(frames) / envelope, (0, max(stop - total, 0)))
