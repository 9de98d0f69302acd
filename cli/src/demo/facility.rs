//! The facility of `demo --console`: a studio with sources, and a gallery with routes from them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Definition, DefinitionBuilder, Domain, Interrupt, Payload, Rate, WriterOptions};
use grainline_console::preview;
use grainline_media::raw::Playout;
use grainline_media::shorthand;
use grainline_mirror::{ApiOptions, Token};
use grainline_node::{Client, Node, Take};

use super::{free_space, sources};

/// What its rings take, with some to spare. A container's `/dev/shm` may be 64 MiB.
const SPACE: u64 = 60 << 20;
const OPTIONS: &str = r#"{"urn:x-mxl:option:history_duration/v1.0": 400000000}"#;

/// Each destination, its source and its backup.
const ROUTES: [(&str, &str, Option<&str>); 3] = [
    ("Programme", "Outside broadcast", Some("Camera 1")),
    ("Monitor", "Camera 2", None),
    ("Loudspeakers", "Commentary", None),
];

/// Gives `work` a client of the facility. Whatever happens, its files are gone afterwards.
pub fn with_facility(payload: Payload, work: impl FnOnce(Client) -> Result<()>) -> Result<()> {
    let places = ["/dev/shm".into(), std::env::temp_dir()];
    let parent = places.iter().find(|place| free_space(place) >= SPACE);
    let parent = parent.with_context(|| format!("none of {places:?} has 63 MB free"))?;
    let root = (tempfile::Builder::new().prefix("grainline-demo-")).tempdir_in(parent)?;
    let token = Token::generate();
    let studio = start_node(root.path(), "studio", &token, None)?;
    let gallery = start_node(root.path(), "gallery", &token, Some(&studio))?;

    let (stop, domain) = (&Interrupt::new(), studio.domain());
    let options = &WriterOptions::new().payload(payload);
    let named = |flow: DefinitionBuilder, label| flow.label(label).group(label, "Main").build();
    std::thread::scope(|scope| {
        let start = || {
            for scene in &sources::SCENES {
                let definition = named(sources::video(), scene.label)?;
                let writer = domain.grain_writer(&definition, options)?;
                scope.spawn(move || report(sources::film(scene, &definition, &writer, stop)));
            }
            let commentary = named(Definition::audio(2, Rate::hz(48_000)), "Commentary")?;
            let writer = domain.sample_writer(&commentary, &WriterOptions::new())?;
            scope.spawn(move || report(sources::speak(&writer, stop)));
            for definition in [
                named(shorthand::video("576i25")?, "Bars")?,
                named(shorthand::audio("8x48000")?, "Tone")?,
            ] {
                let mut signal = Playout::create(domain, &definition, WriterOptions::new(), None)?;
                scope.spawn(move || report(signal.run(None, stop).map(drop)));
            }
            route(&gallery.client())
        };
        let outcome = start().and_then(|()| work(gallery.client()));
        stop.raise();
        outcome
    })
}

fn start_node(root: &Path, name: &str, token: &Token, peer: Option<&Node>) -> Result<Node> {
    let path = root.join(name);
    std::fs::create_dir(&path)?;
    std::fs::write(path.join("options.json"), OPTIONS)?;
    let mut node = Node::builder(Domain::open(&path)?)
        .name(name)
        .api(ApiOptions::new("127.0.0.1:0").token(token.clone()))
        .routes_file(path.with_extension("json"))
        .service(preview::SERVICE, preview::service());
    if let Some(peer) = peer {
        node = node.peer(peer.address().into());
    }
    Ok(node.start()?)
}

fn route(gallery: &Client) -> Result<()> {
    for (destination, source, backup) in ROUTES {
        let mut network = gallery.network()?;
        for label in backup.into_iter().chain([source]) {
            while !network.flows.iter().any(|flow| flow.label == label) {
                let change = gallery.wait_for_change(network.version, Duration::from_secs(60))?;
                network = change.context("the gallery's node has not found the studio's")?;
            }
        }
        let mut take = Take::new(destination, source);
        take.backup = backup.map(String::from);
        gallery.take(take)?;
    }
    Ok(())
}

fn report(outcome: Result<()>) {
    if let Err(cause) = outcome {
        tracing::error!("a source of the demo has stopped: {cause:#}");
    }
}
