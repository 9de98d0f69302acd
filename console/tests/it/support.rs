//! Hosts with nodes and writers, and consoles on them, each a process of the `grainline` command.

use std::process::Command;

use grainline::{Definition, FlowId, Rate};
use grainline_node::Route;
use grainline_test_support::{Process, eventually, eventually_some};
use serde_json::{Value, json};

use crate::http::request;
pub use crate::site::Site;

/// Slow, so that a busy machine seldom looks like a source that has failed.
pub const VIDEO: &str = "96x54p5";
pub const RED: [u8; 3] = [200, 30, 30];
pub const BLUE: [u8; 3] = [30, 60, 220];

pub struct Source {
    pub id: FlowId,
    pub writer: Process,
}

impl Site {
    /// Starts `grainline write`.
    pub fn write(&self, label: &str, options: &str) -> Source {
        let id = FlowId::random();
        let mut command = self.rig.command(&format!("write --id {id} {options}"));
        let mut writer = Process::spawn(command.args(["--label", label]));
        writer.wait_for_stdout(&id.to_string());
        Source { id, writer }
    }

    /// Writes frames of one colour.
    pub fn camera(&self, label: &str, colour: [u8; 3], options: &str) -> Source {
        let file = FlowId::random().to_string();
        self.rig.save(&file, frame(colour));
        self.write(
            label,
            &format!("--video {VIDEO} --input {file} --loop {options}"),
        )
    }

    /// Waits until its node lists these flows.
    pub fn sees(&self, sources: &[&Source]) {
        eventually("the flows to be listed", || {
            let flows = self.client.network().unwrap().flows;
            (sources.iter()).all(|source| flows.iter().any(|flow| flow.id == source.id))
        });
    }

    /// Runs `grainline route`, and gives the destination.
    #[track_caller]
    pub fn route(&self, arguments: &str) -> FlowId {
        let routes = self.rig.json(&format!("route --json {arguments}"));
        routes[0]["destination"].as_str().unwrap().parse().unwrap()
    }

    pub fn route_of(&self, destination: FlowId) -> Route {
        let mut routes = self.client.network().unwrap().routes.into_iter();
        routes.find(|it| it.destination == destination).unwrap()
    }

    /// Waits until the newest frame of a flow is, to the byte, that of a camera of this colour.
    #[track_caller]
    pub fn carries(&self, id: FlowId, colour: [u8; 3]) {
        eventually(&format!("frames of {colour:?}"), || {
            let reader = self.domain.grain_reader(id).unwrap();
            let newest = reader.head().map(|head| reader.try_get(head)?.to_vec());
            newest.is_some_and(|bytes| bytes.is_ok_and(|bytes| bytes == frame(colour)))
        });
    }

    pub fn console(&self, options: &str) -> Console {
        Console::start(self.rig.command(&format!("console {options}")))
    }
}

/// A v210 frame of [`VIDEO`].
fn frame(colour: [u8; 3]) -> Vec<u8> {
    let video = Definition::video(96, 54, Rate::hz(5)).build().unwrap();
    let levels = colour.map(|level| f32::from(level) / 255.0);
    let [y, cb, cr] = (video.colorimetry().unwrap().encode(levels, 10)).map(u32::from);
    let words = [[cb, y, cr], [y, cb, y], [cr, y, cb], [y, cr, y]];
    let group = words.map(|[a, b, c]| (a | b << 10 | c << 20).to_le_bytes());
    group.concat().repeat(video.grain_size().unwrap() / 16)
}

pub struct Console {
    pub process: Process,
    pub address: String,
    /// The header that bears the credential, once it has one.
    authorization: String,
    links_used: usize,
}

impl Console {
    pub fn start(mut command: Command) -> Self {
        let mut process = Process::spawn(&mut command);
        let line = process.wait_for_stdout("#key=");
        Self {
            address: line.split('/').nth(2).unwrap().into(),
            process,
            authorization: String::new(),
            links_used: 0,
        }
    }

    /// The next link that it has printed.
    pub fn link(&mut self) -> String {
        self.links_used += 1;
        eventually_some("another link", || {
            let printed = self.process.stdout();
            let line = printed.split_inclusive('\n').nth(self.links_used - 1)?;
            Some(line.strip_suffix('\n')?.rsplit(' ').next()?.into())
        })
    }

    /// The header that bears the key of the next link.
    pub fn key(&mut self) -> String {
        let link = self.link();
        format!("Authorization: Bearer {}", link.split_once('=').unwrap().1)
    }

    /// Gets the credential for [`call`](Self::call).
    pub fn signed_in(mut self) -> Self {
        let key = self.key();
        let credential = request(&self.address, "POST /api/session", &[&key], "").json();
        self.authorization = format!("Authorization: Bearer {}", credential.as_str().unwrap());
        self
    }

    pub fn call(&self, name: &str, body: Value) -> Result<Value, String> {
        let (line, body) = (format!("POST /api/{name}"), body.to_string());
        let answer = request(&self.address, &line, &[&self.authorization], &body);
        match answer.status {
            200 => Ok(answer.json()),
            _ => Err(answer.json()["error"].as_str().unwrap().into()),
        }
    }

    /// The facility, once it is as the test needs it.
    #[track_caller]
    pub fn facility_where(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually_some(what, || self.call("facility", json!(0)).ok().filter(&holds))
    }
}
