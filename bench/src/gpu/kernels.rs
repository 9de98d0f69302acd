//! The kernels' bandwidth, beside a device-to-device copy. Bytes read and written both count.

use std::time::{Duration, Instant};

use crate::harness::{Better, Measurement, Report, Samples, Target, alternate_with};
use anyhow::Result;
use grainline::payload::{Buffer, Element, Matrix, Operator, Picture, Samples as Layout};

use crate::gpu::rig::{Rig, SLOTS};

fn ring(rig: &Rig, len: usize) -> Result<Vec<Buffer>> {
    (0..SLOTS).map(|_| Ok(rig.device.alloc(len)?)).collect()
}

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let (stream, (width, height), len) = (rig.device.stream()?, rig.size, rig.grain_size);
    let planar = Picture::new(width, height, Layout::Planar16)?;
    let rgb = Picture::new(width, height, Layout::RgbF32(Matrix::Bt709))?;
    let rings = [
        ring(rig, len)?,
        ring(rig, len)?,
        ring(rig, len)?,
        ring(rig, rgb.unpacked_len())?,
    ];
    for (slot, buffer) in (0..).zip(rings[0].iter().chain(&rings[1])) {
        stream.upload(buffer, 0, &rig.picture(slot))?;
    }
    let contenders = [
        ("device-to-device copy", 2 * len),
        ("v210 to planar", len + planar.unpacked_len()),
        ("planar to v210", len + planar.unpacked_len()),
        ("v210 to RGB", len + rgb.unpacked_len()),
        ("RGB to v210", len + rgb.unpacked_len()),
        ("f32 sum of two", 3 * len),
    ];

    let steps = rig.options.pick(200, 8);
    let rates = alternate_with(rig.options.rounds_or(9), contenders.len(), |contender| {
        let start = Instant::now();
        for step in 0..steps {
            let [first, second, result, planes] = rings
                .each_ref()
                .map(|ring| ring[step % ring.len()].region());
            // SAFETY: the rings outlive the wait below, and dropping them waits too.
            unsafe {
                match contender {
                    0 => stream.copy(result, first),
                    1 => stream.unpack_v210(&planar, planes, first),
                    2 => stream.pack_v210(&planar, result, planes),
                    3 => stream.unpack_v210(&rgb, planes, first),
                    4 => stream.pack_v210(&rgb, result, planes),
                    _ => stream.fold(Element::F32, Operator::Sum, result, &[first, second]),
                }
            }?;
        }
        stream.synchronize()?;
        Ok((steps * contenders[contender].1) as f64 / start.elapsed().as_secs_f64() / 1e9)
    })?;

    let rates: Vec<Samples> = rates.into_iter().map(Samples::from).collect();
    for ((name, bytes), rate) in contenders.into_iter().zip(&rates) {
        let measurement = Measurement::new(name, "GB/s", Better::Higher, rate);
        report.add(measurement.with("microseconds", bytes as f64 / rate.median() / 1e3));
        if name.contains("v210") {
            report.target(Target::at_least(
                format!("{name} / copy"),
                rate.ratio_to(&rates[0]),
                0.7,
            ));
        }
    }
    Ok(())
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
    let (spinner, all) = (cuda.spinner()?, cuda.resident_blocks(rig.device.ordinal())?);
    let cases = [
        ("alone", 0),
        ("beside a kernel on half the GPU", all / 2),
        ("beside a kernel that fills the GPU", all),
    ];

    let times = alternate_with(rig.options.rounds_or(9), cases.len(), |case| {
        if cases[case].1 > 0 {
            // SAFETY: the stream is alive.
            unsafe {
                cuda.spin(
                    &spinner,
                    cases[case].1,
                    KERNEL.as_nanos() as u64,
                    busy.raw(),
                )
            }?;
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
