//! The kernels' bandwidth, beside a device-to-device copy. Bytes read and written both count.

use std::time::{Duration, Instant};

use crate::harness::{Better, Measurement, Report, Samples, Target, alternate_with};
use anyhow::Result;
use grainline::payload::{Buffer, Conversion, Element, Operator, Picture, Samples as Layout};
use grainline::{Definition, PixelFormat, Rate};

use crate::gpu::rig::{Rig, SLOTS};

fn ring(rig: &Rig, len: usize) -> Result<Vec<Buffer>> {
    (0..SLOTS).map(|_| Ok(rig.device.alloc(len)?)).collect()
}

#[derive(Clone, Copy)]
enum Work {
    Copy,
    Sum,
    UnpackPlanes,
    PackPlanes,
    Unpack(Conversion),
    Pack(Conversion),
}

/// Each conversion's name, its work, and the bytes that it reads and writes.
fn conversions(rig: &Rig) -> Result<Vec<(String, Work, usize)>> {
    use PixelFormat::{Nv12, P010, Rgba, V210};
    let mut all = Vec::new();
    for format in [V210, Nv12, P010, Rgba] {
        let video = Definition::video(rig.size.0 & !1, rig.size.1 & !1, Rate::hz(50));
        let floats = Conversion::new(&video.pixel_format(format).build()?)?;
        let halves = floats
            .element(Element::F16)?
            .normalize([0.45; 3], [0.225; 3])?;
        for (tensor, conversion, packs) in [
            ("f32", floats, true),
            ("f16", halves, true),
            (
                "bf16, channels last",
                halves.element(Element::Bf16)?.channels_last(),
                true,
            ),
            (
                "f16 at half size",
                halves.resize(rig.size.0 / 2, rig.size.1 / 2)?,
                false,
            ),
            ("f16 at 224x224", halves.resize(224, 224)?, false),
        ] {
            let bytes = conversion.picture_len() + conversion.tensor_len();
            all.push((
                format!("{format} to {tensor}"),
                Work::Unpack(conversion),
                bytes,
            ));
            all.extend(packs.then(|| {
                (
                    format!("{tensor} to {format}"),
                    Work::Pack(conversion),
                    bytes,
                )
            }));
        }
    }
    Ok(all)
}

/// Room for any picture, and for any tensor.
fn largest(rig: &Rig) -> [usize; 2] {
    let pixels = (rig.size.0 as usize * rig.size.1 as usize).max(224 * 224);
    [4 * pixels, 12 * pixels]
}

/// Reports each contender's rate and time, and gives the rates.
fn compare(
    rig: &Rig,
    report: &mut Report,
    contenders: &[(String, Work, usize)],
    mut seconds_each: impl FnMut(Work) -> Result<f64>,
) -> Result<Vec<Samples>> {
    let rates = alternate_with(rig.options.rounds_or(5), contenders.len(), |contender| {
        let (_, work, bytes) = contenders[contender];
        Ok(bytes as f64 / seconds_each(work)? / 1e9)
    })?;
    let rates = Vec::from_iter(rates.into_iter().map(Samples::from));
    for ((name, _, bytes), rate) in contenders.iter().zip(&rates) {
        let time = *bytes as f64 / rate.median() / 1e3;
        let measurement = Measurement::new(name, "GB/s", Better::Higher, rate);
        report.add(
            measurement
                .with("microseconds", time)
                .with("note", format!("{time:.0} us")),
        );
    }
    Ok(rates)
}

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let (stream, len, [picture_len, tensor_len]) =
        (rig.device.stream()?, rig.grain_size, largest(rig));
    let planar = Picture::new(rig.size.0, rig.size.1, Layout::Planar16)?;
    let rings = [
        ring(rig, picture_len)?,
        ring(rig, picture_len)?,
        ring(rig, picture_len)?,
        ring(rig, tensor_len)?,
    ];
    for (slot, buffer) in (0..).zip(rings[0].iter().chain(&rings[1])) {
        stream.upload(buffer, 0, &rig.picture(slot))?;
    }
    let mut contenders = vec![
        ("device-to-device copy".into(), Work::Copy, 2 * len),
        ("f32 sum of two".into(), Work::Sum, 3 * len),
        (
            "v210 to planar".into(),
            Work::UnpackPlanes,
            len + planar.unpacked_len(),
        ),
        (
            "planar to v210".into(),
            Work::PackPlanes,
            len + planar.unpacked_len(),
        ),
    ];
    contenders.extend(conversions(rig)?);

    let steps = rig.options.pick(200, 1);
    let rates = compare(rig, report, &contenders, |work| {
        let start = Instant::now();
        for step in 0..steps {
            let [first, second, result, tensor] = rings
                .each_ref()
                .map(|ring| ring[step % ring.len()].region());
            let [first_grain, second_grain, grain] =
                [first, second, result].map(|it| it.slice(0, len));
            // SAFETY: the rings outlive the wait below, and dropping them waits too.
            unsafe {
                match work {
                    Work::Copy => stream.copy(grain, first_grain),
                    Work::Sum => stream.fold(
                        Element::F32,
                        Operator::Sum,
                        grain,
                        &[first_grain, second_grain],
                    ),
                    Work::UnpackPlanes => stream.unpack_v210(&planar, tensor, first),
                    Work::PackPlanes => stream.pack_v210(&planar, result, tensor),
                    Work::Unpack(conversion) => stream.unpack(&conversion, tensor, first),
                    Work::Pack(conversion) => stream.pack(&conversion, result, tensor),
                }
            }?;
        }
        stream.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / steps as f64)
    })?;
    for ((name, ..), rate) in contenders.iter().zip(&rates).skip(2) {
        report.target(Target::at_least(
            format!("{name} / copy"),
            rate.ratio_to(&rates[0]),
            0.7,
        ));
    }
    Ok(())
}

/// The same conversions on one core.
pub fn on_host(rig: &Rig, report: &mut Report) -> Result<()> {
    let ([mut picture, mut tensor], len) = (largest(rig).map(|len| vec![60; len]), rig.grain_size);
    let mut contenders = vec![("copy".into(), Work::Copy, 2 * len)];
    contenders.extend(conversions(rig)?);
    contenders
        .iter_mut()
        .for_each(|(name, ..)| name.insert_str(0, "host: "));
    let rates = compare(rig, report, &contenders, |work| {
        let start = Instant::now();
        match work {
            Work::Unpack(it) => it.unpack(&mut tensor[..it.tensor_len()], &picture)?,
            Work::Pack(it) => it.pack(&mut picture, &tensor[..it.tensor_len()])?,
            _ => tensor[..len].copy_from_slice(&picture[..len]),
        }
        Ok(start.elapsed().as_secs_f64())
    });
    rates.map(drop)
}

/// Whether a device-to-device copy goes ahead while another stream's kernel runs.
pub fn overlap(rig: &Rig, report: &mut Report) -> Result<()> {
    const KERNEL: Duration = Duration::from_millis(5);
    let Some(cuda) = rig.cuda_for("a copy beside a kernel", report) else {
        return Ok(());
    };
    let (busy, copying) = (rig.device.stream()?, rig.device.stream()?);
    let (to, from) = (
        rig.device.alloc(rig.grain_size)?,
        rig.device.alloc(rig.grain_size)?,
    );
    let (spinner, all) = (
        cuda.kernel(c"spin")?,
        cuda.resident_blocks(rig.device.ordinal())?,
    );
    let cases = [
        ("alone", 0),
        ("beside a kernel on half the GPU", all / 2),
        ("beside a kernel that fills the GPU", all),
    ];

    let times = alternate_with(rig.options.rounds_or(9), cases.len(), |case| {
        if cases[case].1 > 0 {
            let (shape, duration) = ([cases[case].1, 256], KERNEL.as_nanos() as u64);
            // SAFETY: the stream is alive, and the kernel touches no memory.
            unsafe { cuda.launch(&spinner, shape, &duration, busy.raw()) }?;
        }
        std::thread::sleep(KERNEL / 10);
        let start = Instant::now();
        // SAFETY: both buffers outlive the wait.
        unsafe { copying.copy(to.region(), from.region()) }?;
        copying.synchronize()?;
        let elapsed = start.elapsed();
        busy.synchronize()?;
        Ok(elapsed.as_secs_f64() * 1e6)
    })?;
    for ((case, blocks), time) in cases.into_iter().zip(times.into_iter().map(Samples::from)) {
        let overlaps = time.median() < (KERNEL / 2).as_micros() as f64;
        let verdict = match (blocks, overlaps) {
            (0, _) => "",
            (_, true) => " (overlaps)",
            (_, false) => " (waits)",
        };
        report.add(Measurement::new(
            format!("one copy {case}{verdict}"),
            "us",
            Better::Lower,
            &time,
        ));
    }
    Ok(())
}
