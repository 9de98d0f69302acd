//! `grainline node --nmos`. The APIs themselves are tested with their crate.

use std::io::{Read, Write};
use std::net::TcpStream;

use grainline_test_support::{Rig, eventually};

const NODE: &str = "node --listen 127.0.0.1:0 --routes routes.json";

#[test]
fn a_route_that_the_command_makes_is_a_receiver() {
    let rig = Rig::with_history(std::time::Duration::from_secs(1));
    let mut node = rig.spawn(&format!("{NODE} --nmos 127.0.0.1:0"));
    node.wait_for_stdout("listening on");
    let said = node.stdout();
    let address = said
        .lines()
        .find_map(|line| line.strip_prefix("NMOS on http://"));
    let address = address.unwrap().trim_end_matches("/x-nmos/");
    rig.run("route --create Monitor --video VIDEO").success();
    eventually("the Receiver", || {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET /x-nmos/node/v1.3/receivers HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.contains(r#""label":"Monitor""#)
    });
    node.terminate();
    node.wait().success();
    assert_eq!(rig.load_json("routes.json.nmos")["version"], 1);

    let unguarded = rig.run(&format!("{NODE} --nmos 0.0.0.0:0"));
    unguarded.failure_with("--nmos-allow");
}
