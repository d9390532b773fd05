"""Speech for whisper to transcribe."""

import subprocess
import wave
from pathlib import Path

import numpy as np

WHISPER_RATE = 16000


def speak(folder: Path, text: str = "Good morning. How are you today?") -> Path:
    speech = folder / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", speech, text], check=True)
    return speech


def as_raw_floats(speech: Path) -> Path:
    """At the rate that whisper takes."""
    with wave.open(str(speech)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 2**15
        times = np.arange(0, len(samples), sound.getframerate() / WHISPER_RATE)
    floats = speech.with_suffix(".f32")
    np.interp(times, np.arange(len(samples)), samples).astype("f4").tofile(floats)
    return floats
