"""Speech features: MFCCs, speaker normalisation, context windows and time alignment."""

import numpy as np
from scipy.ndimage import correlate1d

from covary import import_optional

_DELTA_FILTER = np.arange(-2, 3) / 10  # the slope of the least-squares line through five frames
# The recogniser has no unit for silence. Kaldi's energy is a natural logarithm, and this is 30 dB.
_SILENCE_THRESHOLD = 3 * np.log(10)


def compute_mfcc(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Compute Kaldi's 13 MFCCs of 25 ms frames every 10 ms, with first and second derivatives.

    Returns:
        Array of shape (n_frames, 39), without the silent frames at either end. The first
        coefficient is the log energy.

    Raises:
        ValueError: If `samples` has several channels, is not finite, or is shorter than a frame.
    """
    kaldi = import_optional("kaldi_native_fbank", "speech", "Computing MFCCs")
    if samples.ndim > 1:
        raise ValueError("it has several channels, and must be mono")
    if not np.isfinite(samples).all():
        raise ValueError("it has NaN or infinite samples")
    options = kaldi.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = sample_rate, 0
    extractor = kaldi.OnlineMfcc(options)
    extractor.accept_waveform(sample_rate, samples.tolist())
    extractor.input_finished()
    if not extractor.num_frames_ready:
        raise ValueError("it is shorter than one frame of 25 ms")
    static = np.array([extractor.get_frame(index) for index in range(extractor.num_frames_ready)])
    delta = correlate1d(static, _DELTA_FILTER, axis=0, mode="nearest")
    delta_delta = correlate1d(delta, _DELTA_FILTER, axis=0, mode="nearest")
    speech_indices = np.flatnonzero(static[:, 0] >= static[:, 0].max() - _SILENCE_THRESHOLD)
    return np.hstack([static, delta, delta_delta])[speech_indices[0] : speech_indices[-1] + 1]


def normalise_by_speaker(frames: np.ndarray, speakers: np.ndarray) -> None:
    """Standardise each speaker's frames to zero mean and unit variance, in place."""
    for speaker in np.unique(speakers):
        mask = speakers == speaker
        speaker_frames = frames[mask].astype(np.float64)
        mean, std = speaker_frames.mean(axis=0), speaker_frames.std(axis=0)
        frames[mask] = (speaker_frames - mean) / np.where(std > 0, std, 1)


def stack_windows(frames: np.ndarray, window_size: int = 7) -> np.ndarray:
    """Concatenate the `window_size` frames centred on each frame, repeating the edge frames."""
    indices = np.arange(len(frames))[:, None] + np.arange(window_size) - window_size // 2
    return frames[indices.clip(0, len(frames) - 1)].reshape(len(frames), -1)


def align_frames(frames: np.ndarray, partner_frames: np.ndarray) -> np.ndarray:
    """Return, for each frame, the median index of its matches under dynamic time warping."""
    dtw = import_optional("dtaidistance.dtw", "speech", "Time warping")
    path = dtw.warping_path_fast(
        frames.astype(np.float64), partner_frames.astype(np.float64), use_ndim=True
    )
    frame_indices, partner_indices = np.transpose(path)
    match_counts = np.bincount(frame_indices)
    return partner_indices[match_counts.cumsum() - match_counts + match_counts // 2]
