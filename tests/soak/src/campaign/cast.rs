//! Who takes part, and where.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use grainline_test_support::binary;

use super::audit::Audit;
use super::member::{Job, Member};
use super::stage::{Host, Stage};
use crate::media::Flow;
use crate::message::{Role, Script, Seat, Style};
use crate::options::{Options, Part, spelling};

/// Shorter than many faults, so that readers and senders are overtaken.
const SOURCE_HISTORY: Duration = Duration::from_secs(1);
/// Longer than most outages, so that the audit sees what a replica lacks.
const DEEP: Duration = Duration::from_secs(8);
/// Shorter than the source's, so that a puller that catches up laps its own ring.
const SHALLOW: Duration = Duration::from_millis(400);

pub struct Cast {
    pub members: Vec<Member>,
    pub audits: Vec<Audit>,
    pub source: PathBuf,
}

struct Casting<'a> {
    stage: &'a Stage,
    options: &'a Options,
    flows: Vec<Flow>,
    cast: Cast,
}

pub fn assemble(stage: &Stage, options: &Options) -> Result<Cast> {
    let source = stage.make_domain("source", SOURCE_HISTORY)?;
    let mut flows = Vec::new();
    if [Part::Flows, Part::Links, Part::Copies]
        .into_iter()
        .any(|part| options.runs(part))
    {
        flows.extend([Flow::Video, Flow::Data, Flow::Audio]);
    }
    flows.extend(options.runs(Part::C).then_some(Flow::CVideo));
    flows.extend(options.runs(Part::Pipelines).then_some(Flow::GstVideo));
    let cast = Cast {
        members: Vec::new(),
        audits: Vec::new(),
        source,
    };
    let mut casting = Casting {
        stage,
        options,
        flows,
        cast,
    };
    casting.source()?;
    if options.runs(Part::Links) {
        casting.links()?;
    }
    if options.runs(Part::Copies) {
        casting.copies()?;
    }
    if options.runs(Part::Collectives) {
        casting.group("one-node", [Host::Near; 3])?;
        casting.group("two-nodes", [Host::Near, Host::Near, Host::Far])?;
    }
    if let Some(plant) = options.plant
        && !casting
            .cast
            .members
            .iter()
            .any(|member| member.name == plant.bearer())
    {
        bail!(
            "--plant {} needs {}, which --parts leaves out",
            spelling(&plant),
            plant.bearer()
        );
    }
    Ok(casting.cast)
}

impl Casting<'_> {
    fn source(&mut self) -> Result<()> {
        let source = self.cast.source.clone();
        for flow in self.flows.clone() {
            let writer = self.actor(
                &format!("writer-{}", flow.name()),
                Host::Near,
                &source,
                Role::Writer(flow),
            )?;
            writer.spared = flow == Flow::Data;
        }
        if self.options.runs(Part::Flows) {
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
        let [mortal, spared] =
            [("server", 7440, false), ("server-spared", 7441, true)].map(|(name, port, spared)| {
                let (address, source) = (
                    self.stage.address(Host::Near, port),
                    self.cast.source.clone(),
                );
                let mut command = self.stage.command(Host::Near, binary("grainline"));
                command
                    .args([
                        "serve",
                        "--no-auth",
                        "--provider",
                        "tcp",
                        "--listen",
                        &address,
                        "--domain",
                    ])
                    .arg(&source);
                self.add(Member::new(name, Job::Server, source, command))
                    .spared = spared;
                address
            });
        let domain = self.puller("puller-spared", Host::Far, &[&mortal], DEEP, true)?;
        self.reader("puller-spared-in-place", &domain, Style::InPlace, true)?;
        let domain = self.puller("puller", Host::Far, &[&spared, "--lanes", "2"], DEEP, false)?;
        self.reader("puller-copying", &domain, Style::Copying, false)?;
        let domain = self.puller("puller-shallow", Host::Far, &[&spared], SHALLOW, false)?;
        self.reader("puller-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::C) {
            self.reader("puller-shallow-c", &domain, Style::C, false)?;
        }
        Ok(())
    }

    fn copies(&mut self) -> Result<()> {
        let source = self.cast.source.to_string_lossy().into_owned();
        let domain = self.puller("copier", Host::Near, &[&source], DEEP, false)?;
        self.reader("copier-copying", &domain, Style::Copying, false)?;
        let domain = self.puller("copier-shallow", Host::Near, &[&source], SHALLOW, true)?;
        self.reader("copier-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::Pipelines) {
            self.reader("copier-shallow-pipeline", &domain, Style::Pipeline, false)?;
        }
        Ok(())
    }

    fn puller(
        &mut self,
        name: &str,
        host: Host,
        arguments: &[&str],
        history: Duration,
        spared: bool,
    ) -> Result<PathBuf> {
        let (domain, member) = (
            self.stage.make_domain(name, history)?,
            self.cast.members.len(),
        );
        let address = self.stage.address(host, 7500 + member as u16);
        let mut command = self.stage.command(host, binary("grainline"));
        command
            .arg("pull")
            .args(arguments)
            .arg("--domain")
            .arg(&domain);
        command.args([
            "--all",
            "--grace",
            "600",
            "--remove-on-exit",
            "--no-auth",
            "--listen",
            &address,
        ]);
        self.add(Member::new(name, Job::Puller, domain.clone(), command))
            .spared = spared;
        if history == DEEP {
            self.cast
                .audits
                .push(Audit::new(member, address, &domain, &self.flows)?);
        }
        Ok(domain)
    }

    fn group(&mut self, name: &str, hosts: [Host; 3]) -> Result<()> {
        let has_two_nodes = hosts.contains(&Host::Far);
        let near = self.stage.make_domain(name, SOURCE_HISTORY)?;
        for (rank, host) in hosts.into_iter().enumerate() {
            let domain = match host {
                Host::Near => near.clone(),
                Host::Far => self
                    .stage
                    .make_domain(&format!("{name}-{rank}"), SOURCE_HISTORY)?,
            };
            let rendezvous = has_two_nodes.then(|| self.stage.address(Host::Near, 7600));
            let seat = Seat {
                group: name.to_owned(),
                rank,
                size: hosts.len(),
                rendezvous,
            };
            self.actor(
                &format!("rank-{name}-{rank}"),
                host,
                &domain,
                Role::Rank(seat),
            )?
            .spared = rank == 0;
        }
        Ok(())
    }

    fn reader(&mut self, name: &str, domain: &Path, style: Style, spared: bool) -> Result<()> {
        let mut flows = self.flows.clone();
        flows.retain(|flow| match style {
            Style::C => !matches!(flow, Flow::Data | Flow::Audio),
            Style::Pipeline => *flow != Flow::Data,
            Style::Copying | Style::InPlace => true,
        });
        self.actor(
            &format!("reader-{name}"),
            Host::Near,
            domain,
            Role::Reader(style, flows),
        )?
        .spared = spared;
        Ok(())
    }

    fn actor(&mut self, name: &str, host: Host, domain: &Path, role: Role) -> Result<&mut Member> {
        let plant = self.options.plant.filter(|plant| plant.bearer() == name);
        let script = Script {
            domain: domain.to_owned(),
            role,
            plant,
        };
        let mut command = self.stage.command(host, std::env::current_exe()?);
        command.arg("--act").arg(serde_json::to_string(&script)?);
        // The pipelines load the one plugin that they need.
        command.env("GST_REGISTRY_DISABLE", "yes");
        // As the manual advises a program that may be told to stop while libfabric loads.
        command.env("IPATH_NO_BACKTRACE", "1");
        Ok(self.add(Member::new(
            name,
            Job::Actor(script.role),
            script.domain,
            command,
        )))
    }

    fn add(&mut self, member: Member) -> &mut Member {
        self.cast.members.push(member);
        self.cast.members.last_mut().expect("just pushed")
    }
}
