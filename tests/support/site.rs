//! A host for the tests of the node and the console, which include this file as a module.
//!
//! In the support crate, it would make every other crate's tests wait for the node's build.

use std::process::Command;
use std::time::Duration;

use grainline::Domain;
use grainline_node::Client;
use grainline_test_support::{DEADLINE, Process, Rig};

/// A domain, and the node that it may have.
pub struct Site {
    pub node: Option<Process>,
    pub rig: Rig,
    pub domain: Domain,
    pub client: Client,
    pub address: String,
    pub name: &'static str,
}

impl Site {
    /// With no node yet.
    pub fn new(name: &'static str) -> Self {
        let rig = Rig::with_history(Duration::from_secs(10));
        let domain = Domain::open(&rig.domain).unwrap();
        rig.save("token", "shared-by-all-sites\n");
        Self {
            node: None,
            client: Client::local(&domain).timeout(DEADLINE),
            address: "127.0.0.1:0".into(),
            rig,
            domain,
            name,
        }
    }

    pub fn with_node(name: &'static str, options: &str) -> Self {
        let mut site = Self::new(name);
        site.start(options);
        site
    }

    /// Two whose nodes have found each other. The options are the second's.
    pub fn pair(options: &str) -> [Self; 2] {
        let studio = Self::with_node("studio", "");
        let gallery = Self::with_node("gallery", &format!("--peer {} {options}", studio.address));
        [studio, gallery]
    }

    pub fn node_command(&self, options: &str) -> Command {
        let (name, address) = (self.name, &self.address);
        self.rig.command(&format!(
            "node --name {name} --listen {address} --token-file token --routes routes.json {options}"
        ))
    }

    /// Starts its node, on the address that it had before.
    pub fn start(&mut self, options: &str) {
        self.start_as(&mut self.node_command(options));
    }

    pub fn start_as(&mut self, command: &mut Command) {
        self.node = None;
        let mut node = Process::spawn(command);
        self.address = node.listening_address();
        self.node = Some(node);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(node) = self.node.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("The log of {}:\n{}", self.name, node.stderr());
        }
    }
}
