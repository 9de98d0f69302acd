//! What a link costs while its flows have nothing to send, and a puller while its source is away.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use crate::harness::usage::CpuMeter;
use crate::harness::{Better, Measurement, Options, Report, Target};
use anyhow::Result;
use grainline_mirror::{Provider, Transport};

use super::rig::{Load, Rig};

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for provider in [Transport::Stream, Provider::Tcp.into()] {
        measure(options, report, provider, IpAddr::from([127, 0, 0, 1]))?;
    }
    let interfaces = grainline_fabric::survey(None)?.interfaces;
    let mut verbs = interfaces
        .iter()
        .filter(|interface| interface.provider == Provider::Verbs);
    match verbs.find_map(|interface| interface.address.filter(IpAddr::is_ipv4)) {
        Some(host) => measure(options, report, Provider::Verbs.into(), host)?,
        None => report.skip("idle on verbs", "no RDMA device with an IPv4 address"),
    }
    Ok(())
}

fn measure(
    options: &Options,
    report: &mut Report,
    provider: Transport,
    host: IpAddr,
) -> Result<()> {
    let time = Duration::from_secs(options.pick(6, 3));
    let mut add = |name: String, percent| {
        report.add(Measurement::single(
            &name,
            "% of a core",
            Better::Lower,
            percent,
        ));
        report.target(Target::at_most(
            format!("{name} (% of a core)"),
            percent,
            1.0,
        ));
    };
    let cases = [("1 flow", 1, 1), ("200 flows on 4 lanes", 200, 4)];
    for (case, flows, lanes) in cases.into_iter().take(options.pick(2, 1)) {
        let mut rig = Rig::new(
            &Load::small(flows),
            &host.to_string(),
            provider,
            Some(lanes),
        )?;
        rig.play(1, false)?;
        // Until the flows count as stalled, which is the state that lasts.
        sleep(Duration::from_secs(1));
        let [server, puller] = rig.cost(|_| {
            sleep(time);
            Ok(())
        })?;
        add(format!("idle on {provider}, {case}: server"), server);
        add(format!("idle on {provider}, {case}: puller"), puller);
        if (provider, flows) == (Transport::Stream, 1) {
            drop(rig.server);
            sleep(Duration::from_secs(1));
            let meter = CpuMeter::of(rig.pullers[0].id())?;
            sleep(time);
            add("puller whose source is away".into(), meter.percent()?);
        }
    }
    Ok(())
}
