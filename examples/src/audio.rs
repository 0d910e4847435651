//! From a WAV file to the log-mel spectrogram that Whisper reads. All the arithmetic is on the device.

use anyhow::{Context, Result, ensure};
use minxla::{Array, DType, Device, fft, jit};
use std::f64::consts::TAU;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::Path;
use symphonia::core::audio::SampleBuffer;
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;

/// The samples of a second, as Whisper has them.
const RATE: usize = 16_000;
/// The samples of a frame, and those from one frame to the next.
const FRAME: usize = 400;
const HOP: usize = 160;
/// The seconds that the model hears at once.
const WINDOW_SECONDS: usize = 30;
/// The frames of those.
pub const WINDOW_FRAMES: usize = WINDOW_SECONDS * RATE / HOP;
/// The rates that recorders have.
const RATES: RangeInclusive<usize> = 1000..=768_000;

/// A recording, with its channels mixed.
pub struct Recording {
    /// From -1 to 1.
    pub samples: Vec<f32>,
    /// How many make a second.
    pub rate: usize,
}

/// The four bytes at `offset` in the chunk of a WAV `file` that has this `name`.
fn field<'a>(file: &'a mut [u8], name: &[u8; 4], offset: usize) -> Option<&'a mut [u8; 4]> {
    let mut at = 12;
    while file.get(at..at + 4)? != name {
        let length = u32::from_le_bytes(*file.get(at + 4..)?.first_chunk()?) as usize;
        at += 8 + length.next_multiple_of(2);
    }
    file.get_mut(at + offset..)?.first_chunk_mut()
}

impl Recording {
    /// Reads a WAV file.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::decode(bytes)
            .with_context(|| format!("{} is no WAV file that can be read", path.display()))
    }

    fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        // The reader panics at a rate of 0.
        let rate = field(&mut bytes, b"fmt ", 12).context("it has no format")?;
        let rate = u32::from_le_bytes(*rate) as usize;
        ensure!(RATES.contains(&rate), "it has {rate} samples a second");
        // A recorder that was cut off has not filled in the lengths. These mean "to the end".
        if let Some(length @ [0, 0, 0, 0]) = field(&mut bytes, b"data", 4) {
            *length = [0xFF; 4];
            bytes[4..8].fill(0xFF);
        }

        let source =
            MediaSourceStream::new(Box::new(std::io::Cursor::new(bytes)), Default::default());
        let mut reader =
            symphonia::default::formats::WavReader::try_new(source, &Default::default())?;
        let format = &reader.default_track().context("it has no sound")?.codec_params;
        let mut decoder = symphonia::default::get_codecs().make(format, &Default::default())?;

        let mut samples = Vec::new();
        loop {
            let packet = match reader.next_packet() {
                Err(Error::IoError(why)) if why.kind() == ErrorKind::UnexpectedEof => break,
                packet => packet?,
            };
            let decoded = decoder.decode(&packet)?;
            let channels = decoded.spec().channels.count();
            let mut buffer = SampleBuffer::<f32>::new(decoded.capacity() as u64, *decoded.spec());
            buffer.copy_interleaved_ref(decoded);
            let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
            samples.extend(buffer.samples().chunks(channels).map(mean));
        }
        ensure!(!samples.is_empty(), "it has no samples");
        ensure!(samples.iter().all(|it| it.is_finite()), "some samples are not finite");
        // Some programs save floats on the scale of 16-bit integers.
        let peak = samples.iter().fold(1.0, |peak, it| it.abs().max(peak));
        samples.iter_mut().for_each(|it| *it /= peak);
        Ok(Self { samples, rate })
    }

    /// Its samples at Whisper's rate. Each piece keeps the frequencies that both rates can hold.
    fn resampled(&self, device: &Device) -> Array {
        let Self { samples, rate } = self;
        let all = Array::from_slice([samples.len()], samples).to_device(device);
        if *rate == RATE {
            return all;
        }
        // A transform wraps around, so each piece has a second more at both ends.
        let seconds = WINDOW_SECONDS + 2;
        let convert = jit(|(padded, start): &(Array, Array)| {
            let spectrum = fft::rfft(&padded.dynamic_slice(start, seconds * rate, 0));
            let kept = spectrum.slice(0..seconds * RATE.min(*rate) / 2, 0);
            let piece = fft::irfft(&kept, seconds * RATE) * (RATE as f64 / *rate as f64);
            piece.slice(RATE..(WINDOW_SECONDS + 1) * RATE, 0)
        });
        let padded = all.pad([(*rate, seconds * rate)], 0.0);
        let starts = (0..samples.len()).step_by(WINDOW_SECONDS * rate);
        let pieces =
            Vec::from_iter(starts.map(|start| convert(&(padded.clone(), (start as i64).into()))));
        Array::concatenate(&pieces, 0).slice(0..(samples.len() * RATE).div_ceil(*rate), 0)
    }

    /// `[frames, bands]`. Silence makes up at least one window.
    pub fn log_mel(&self, bands: usize, device: &Device) -> Array {
        let samples = self.resampled(device);
        let count = crate::length(&samples, 0);
        let silence = (WINDOW_SECONDS * RATE).saturating_sub(count);
        let frames = (count + silence) / HOP;
        let centred = samples.pad([(0, silence)], 0.0).pad_reflect([(FRAME / 2, FRAME / 2)]);

        let filters = mel_filters(bands).to_device(device);
        let powers = jit(|(samples, first): &(Array, Array)| {
            let starts =
                (first + Array::arange(WINDOW_FRAMES, DType::I64)).minimum(frames - 1) * HOP;
            let offsets = Array::arange(FRAME, DType::I64);
            let hann = 0.5 - 0.5 * (offsets.astype(DType::F32) * (TAU / FRAME as f64)).cos();
            let spectra = fft::rfft(&(samples.take(&(starts.expand_dims(1) + offsets), 0) * hann));
            (spectra.real().square() + spectra.imag().square()).matmul(&filters)
        });
        let firsts = (0..frames).step_by(WINDOW_FRAMES);
        let pieces =
            Vec::from_iter(firsts.map(|first| powers(&(centred.clone(), (first as i64).into()))));
        let decades = Array::concatenate(&pieces, 0).slice(0..frames, 0).maximum(1e-10).log10();
        (decades.maximum(decades.max([0, 1]) - 8.0) + 4.0) / 4.0
    }
}

/// `[frequencies, bands]`: triangles of equal area, evenly spaced on Slaney's mel scale. That is linear up to
/// 1 kHz, which is 15 mels, and then has 27 mels for each factor of 6.4.
fn mel_filters(bands: usize) -> Array {
    let nyquist = RATE as f64 / 2.0;
    let highest = 15.0 + 27.0 * (nyquist / 1000.0).log(6.4);
    let edge = |number: usize| match highest * number as f64 / (bands + 1) as f64 {
        mels @ ..15.0 => mels * 1000.0 / 15.0,
        mels => 1000.0 * 6.4f64.powf((mels - 15.0) / 27.0),
    };
    Array::from(ndarray::Array2::from_shape_fn((FRAME / 2 + 1, bands), |(bin, band)| {
        let hertz = (bin * RATE) as f64 / FRAME as f64;
        let [low, middle, high] = [band, band + 1, band + 2].map(edge);
        let height = f64::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
        (height.max(0.0) * 2.0 / (high - low)) as f32
    }))
}
