//! Which processes run, and where.
//!
//! The source's writers commit video in bands, data of varying length with some invalid grains, and
//! audio. Three pullers fetch them from the far host, two on the encrypted stream and one on `tcp`,
//! and two more copy them. Two nodes, the studio and the gallery, have sources and routes of their own.
//! A member that is spared is only ever frozen, and so lives long enough to show a leak.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use grainline_test_support::binary;

use super::audit::Audit;
use super::member::{Job, Member};
use super::route::{BackupAudit, Route};
use super::sandbox::{Host, Sandbox, dependent};
use crate::media::Flow;
use crate::message::{Assignment, RankSettings, Role, Style};
use crate::options::{Options, Part, spelling};
use crate::plant::Plant;

/// Shorter than many faults, so that readers and senders are overtaken.
const SOURCE_HISTORY: Duration = Duration::from_secs(1);
/// Longer than most outages, so that the audit sees what a replica lacks.
const DEEP: Duration = Duration::from_secs(8);
/// Shorter than the source's, so that a puller that catches up laps its own ring.
const SHALLOW: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Topology {
    pub members: Vec<Member>,
    pub audits: Vec<Audit>,
    pub routes: Vec<Route>,
    pub backup_audit: Option<BackupAudit>,
    /// The rings that may be cut short, by their domains.
    pub truncatable: Vec<(PathBuf, Flow)>,
    /// A replica that only this member asks for.
    pub on_demand: Option<(usize, Flow)>,
    pub source: PathBuf,
}

struct Builder<'a> {
    sandbox: &'a Sandbox,
    options: &'a Options,
    flows: Vec<Flow>,
    topology: Topology,
}

pub fn assemble(sandbox: &Sandbox, options: &Options) -> Result<Topology> {
    let source = sandbox.make_domain("source", SOURCE_HISTORY)?;
    let mut flows = Vec::new();
    if [Part::Flows, Part::Links, Part::Copies]
        .into_iter()
        .any(|part| options.runs(part))
    {
        flows.extend([Flow::Video, Flow::Data, Flow::Audio]);
    }
    flows.extend(options.runs(Part::C).then_some(Flow::CVideo));
    flows.extend(options.runs(Part::Pipelines).then_some(Flow::GstVideo));
    let topology = Topology {
        source,
        ..Topology::default()
    };
    let mut builder = Builder {
        sandbox,
        options,
        flows,
        topology,
    };
    builder.source()?;
    if options.runs(Part::Links) {
        builder.links()?;
    }
    if options.runs(Part::Copies) {
        builder.copies()?;
    }
    if options.runs(Part::Nodes) {
        builder.nodes()?;
    }
    if options.runs(Part::Collectives) {
        builder.group("one-node", [Host::Near; 3])?;
        builder.group("two-nodes", [Host::Near, Host::Near, Host::Far])?;
    }
    if let Some(plant) = options.plant
        && !builder
            .topology
            .members
            .iter()
            .any(|member| member.name == plant.process())
    {
        bail!(
            "--plant {} needs {}, which --parts leaves out",
            spelling(&plant),
            plant.process()
        );
    }
    Ok(builder.topology)
}

impl Builder<'_> {
    fn source(&mut self) -> Result<()> {
        let source = self.topology.source.clone();
        for flow in self.flows.clone() {
            self.writer(flow, &source)?.spared = flow == Flow::Data;
        }
        if self.flows.contains(&Flow::Data) {
            self.topology.truncatable.push((source.clone(), Flow::Data));
        }
        if self.options.runs(Part::Flows) {
            self.writer(Flow::SharerA, &source)?;
            self.writer(Flow::SharerB, &source)?;
            self.reader("source-copying", &source, Style::Copying, true)?;
            self.reader("source-in-place", &source, Style::InPlace, false)?;
        }
        if self.options.runs(Part::C) {
            self.reader("source-c", &source, Style::C, true)?;
        }
        if self.options.runs(Part::Pipelines) {
            self.reader("source-pipeline", &source, Style::Pipeline, true)?;
        }
        Ok(())
    }

    /// Each end that is spared has a peer that is not.
    fn links(&mut self) -> Result<()> {
        let mortal = self.server("server", 7440, false)?;
        let spared = self.server("server-spared", 7441, true)?;
        // Left to themselves, the lanes of a slow machine would grow, and pass for a leak.
        let on_stream = [&mortal, "--lanes", "2"];
        let domain = self.puller("puller-spared", Host::Far, &on_stream, DEEP, true)?;
        self.reader("puller-spared-in-place", &domain, Style::InPlace, true)?;
        let on_libfabric = [&spared, "--provider", "tcp", "--lanes", "2"];
        let domain = self.puller("puller", Host::Far, &on_libfabric, DEEP, false)?;
        self.reader("puller-copying", &domain, Style::Copying, false)?;
        let on_stream = [&spared, "--lanes", "1"];
        let domain = self.puller("puller-shallow", Host::Far, &on_stream, SHALLOW, false)?;
        self.reader("puller-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::C) {
            self.reader("puller-shallow-c", &domain, Style::C, false)?;
        }
        Ok(())
    }

    fn copies(&mut self) -> Result<()> {
        let source = self.topology.source.to_string_lossy().into_owned();
        let domain = self.puller("copier", Host::Near, &[&source], DEEP, false)?;
        self.reader("copier-copying", &domain, Style::Copying, false)?;
        let domain = self.puller("copier-shallow", Host::Near, &[&source], SHALLOW, true)?;
        self.reader("copier-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::Pipelines) {
            self.reader("copier-shallow-pipeline", &domain, Style::Pipeline, false)?;
        }
        Ok(())
    }

    /// Each host has sources, routes, and readers of what the other has.
    fn nodes(&mut self) -> Result<()> {
        use Flow::*;
        let plant = self.options.plant;
        let studio = self.node("studio", [Host::Near, Host::Far], SOURCE_HISTORY, false)?;
        let gallery = self.node("gallery", [Host::Far, Host::Near], DEEP, true)?;
        for flow in [CameraA, CameraB, MicrophoneA] {
            self.writer(flow, &studio)?;
        }
        self.writer(MicrophoneB, &gallery)?;
        self.writer(CameraC, &gallery)?.spared = true;
        for (flow, domain) in [
            (Programme, &gallery),
            (Monitor, &studio),
            (Speaker, &studio),
        ] {
            self.topology
                .routes
                .push(Route::new(flow, domain, self.sandbox, plant)?);
        }
        self.topology.backup_audit = Some(BackupAudit::new(&gallery)?);
        // The gallery's rings are so long that damage could go unseen for a round.
        for flow in [CameraA, MicrophoneA, MicrophoneB, Monitor, Speaker] {
            self.topology.truncatable.push((studio.clone(), flow));
        }

        let flows = vec![Monitor, Speaker, MicrophoneB, Programme];
        self.reader_of("studio", &studio, Style::InPlace, flows)?;
        if self.options.runs(Part::C) {
            self.reader_of("studio-c", &studio, Style::C, vec![CameraC])?;
        }
        // With both cameras read, the gallery holds the same replicas whatever its route takes.
        let flows = vec![Programme, CameraA, CameraB];
        self.reader_of("gallery", &gallery, Style::Copying, flows)?
            .spared = true;
        self.topology.on_demand = Some((self.topology.members.len(), Speaker));
        self.reader_of("gallery-speaker", &gallery, Style::Copying, vec![Speaker])?;
        Ok(())
    }

    fn daemon(&self, verb: &str, domain: &Path, address: &str) -> Command {
        let mut command = dependent(binary("grainline"));
        command
            .args([verb, "--listen", address, "--domain"])
            .arg(domain);
        command.arg("--token-file").arg(self.sandbox.file("token"));
        command
    }

    /// Gives its address.
    fn server(&mut self, name: &str, port: u16, spared: bool) -> Result<String> {
        let (address, source) = (
            self.sandbox.address(Host::Near, port),
            self.topology.source.clone(),
        );
        let command = self.daemon("serve", &source, &address);
        self.add(Member::new(name, Job::Server, Host::Near, source, command)?)
            .spared = spared;
        Ok(address)
    }

    /// Gives its domain.
    fn node(
        &mut self,
        name: &str,
        hosts: [Host; 2],
        history: Duration,
        spared: bool,
    ) -> Result<PathBuf> {
        let domain = self.sandbox.make_domain(name, history)?;
        let [own, peer] = hosts.map(|host| self.sandbox.address(host, 7450 + host as u16));
        let mut command = self.daemon("node", &domain, &own);
        let grace = match self.options.plant {
            Some(Plant::KeptReplica) => "600s",
            _ => "1s",
        };
        command.args(["--name", name, "--peer", &peer, "--grace", grace]);
        command.args(["--no-mdns", "--lanes", "1", "--remove-on-exit", "--routes"]);
        command.arg(self.sandbox.file(&format!("routes-{name}.json")));
        self.add(Member::new(
            name,
            Job::Node,
            hosts[0],
            domain.clone(),
            command,
        )?)
        .spared = spared;
        Ok(domain)
    }

    /// Gives its domain.
    fn puller(
        &mut self,
        name: &str,
        host: Host,
        arguments: &[&str],
        history: Duration,
        spared: bool,
    ) -> Result<PathBuf> {
        let (domain, member) = (
            self.sandbox.make_domain(name, history)?,
            self.topology.members.len(),
        );
        let address = self.sandbox.local_address(7500 + member as u16);
        let mut command = self.daemon("pull", &domain, &address);
        command.args(arguments);
        command.args(["--all", "--grace", "600", "--remove-on-exit"]);
        self.add(Member::new(
            name,
            Job::Puller,
            host,
            domain.clone(),
            command,
        )?)
        .spared = spared;
        if history == DEEP {
            self.topology
                .audits
                .push(Audit::new(member, address, &domain, &self.flows)?);
        } else {
            self.topology.truncatable.push((domain.clone(), Flow::Data));
        }
        Ok(domain)
    }

    fn group(&mut self, name: &str, hosts: [Host; 3]) -> Result<()> {
        let has_two_nodes = hosts.contains(&Host::Far);
        let near = self.sandbox.make_domain(name, SOURCE_HISTORY)?;
        for (rank, host) in hosts.into_iter().enumerate() {
            let domain = match host {
                Host::Near => near.clone(),
                Host::Far => self
                    .sandbox
                    .make_domain(&format!("{name}-{rank}"), SOURCE_HISTORY)?,
            };
            let rendezvous = has_two_nodes.then(|| self.sandbox.address(Host::Near, 7600));
            let settings = RankSettings {
                group: name.to_owned(),
                rank,
                size: hosts.len(),
                rendezvous,
            };
            self.client(
                &format!("rank-{name}-{rank}"),
                host,
                &domain,
                Role::Rank(settings),
            )?
            .spared = rank == 0;
        }
        Ok(())
    }

    fn writer(&mut self, flow: Flow, domain: &Path) -> Result<&mut Member> {
        let name = format!("writer-{}", flow.name());
        self.client(&name, Host::Near, domain, Role::Writer(flow))
    }

    /// A reader of all that its style can read of the source's flows.
    fn reader(&mut self, name: &str, domain: &Path, style: Style, spared: bool) -> Result<()> {
        let mut flows = self.flows.clone();
        match style {
            Style::C => flows.retain(|flow| !matches!(flow, Flow::Data | Flow::Audio)),
            Style::Pipeline => flows.retain(|flow| *flow != Flow::Data),
            Style::Copying | Style::InPlace => {
                flows.extend(self.options.runs(Part::Flows).then_some(Flow::Shared));
            }
        }
        self.reader_of(name, domain, style, flows)?.spared = spared;
        Ok(())
    }

    fn reader_of(
        &mut self,
        name: &str,
        domain: &Path,
        style: Style,
        flows: Vec<Flow>,
    ) -> Result<&mut Member> {
        self.client(
            &format!("reader-{name}"),
            Host::Near,
            domain,
            Role::Reader(style, flows),
        )
    }

    fn client(&mut self, name: &str, host: Host, domain: &Path, role: Role) -> Result<&mut Member> {
        let plant = self.options.plant.filter(|plant| plant.process() == name);
        let assignment = Assignment {
            domain: domain.to_owned(),
            role,
            plant,
        };
        let mut command = dependent(std::env::current_exe()?);
        command
            .arg("--act")
            .arg(serde_json::to_string(&assignment)?);
        // The pipelines load the one plugin that they need.
        command.env("GST_REGISTRY_DISABLE", "yes");
        // As the manual advises a program that may be told to stop while libfabric loads.
        command.env("IPATH_NO_BACKTRACE", "1");
        let job = Job::Client(assignment.role);
        let member = self.add(Member::new(name, job, host, assignment.domain, command)?);
        member.never_waits_for_log = plant == Some(Plant::BlockingLog);
        Ok(member)
    }

    fn add(&mut self, member: Member) -> &mut Member {
        self.topology.members.push(member);
        self.topology.members.last_mut().expect("just pushed")
    }
}
