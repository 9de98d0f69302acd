//! A producer edits the definition of a live flow.

use grainline::{Definition, DefinitionBuilder, Rate};
use grainline_test_support::{eventually, eventually_some};

use crate::support::{PATIENT, Producer, Replication, Rig, Watcher, rig};

fn camera() -> DefinitionBuilder {
    let id = grainline::FlowId::from_name("camera");
    Definition::video(96, 30, Rate::hz(50)).id(id)
}

/// In place, as an editor does.
fn save(source: &Rig, text: &str) {
    let folder = source.open().flow_path(camera().build().unwrap().id());
    std::fs::write(folder.join("flow_def.json"), text).unwrap();
}

#[test]
fn a_new_label_and_group_reach_the_catalogue_selections_and_replicas() {
    let [old, new] = [("Old", "A"), ("New", "B")]
        .map(|(label, group)| camera().label(label).group(group, "Video").build().unwrap());
    let (id, source, [all, local, left, joined]) = (old.id(), rig(), [(); 4].map(|()| rig()));
    let _producer = Producer::start(&source, [&old]);
    let server = source.serve();
    let puller = all.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    let _others = [
        local.pull(source.domain.arg(), &["--all"]),
        left.pull(&server.address, &["--group", "A", "--grace", "1"]),
        joined.pull(&server.address, &["--group", "B"]),
    ];
    let replicas = [&all, &local].map(|target| Watcher::open(target, id));
    Watcher::open(&left, id);
    assert!(!joined.has(id));

    save(&source, new.json());
    eventually("the catalogue", || {
        server.get("/v1/flows").json()["flows"][0]["group_hints"][0] == "B:Video"
    });
    assert_eq!(server.get(&format!("/v1/flows/{id}")).body, new.json());
    for end in [&server, &puller] {
        end.flow_where(id, "the label", |flow| flow.label == "New");
    }
    for replica in replicas {
        eventually("the replica's definition", || {
            replica.0.definition().unwrap().json() == new.json()
        });
        replica.sees_fresh_media();
    }
    Watcher::open(&joined, id).sees_fresh_media();
    eventually("the flow to leave its old group", || !left.has(id));
}

#[test]
fn a_half_saved_definition_changes_nothing_and_new_colours_get_a_new_replica() {
    let (source, target, flow) = (rig(), rig(), camera().build().unwrap());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let _puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    let replica = Watcher::open(&target, flow.id());

    save(&source, "");
    std::thread::sleep(std::time::Duration::from_millis(2500));
    replica.sees_fresh_media();

    let recoloured = camera().colorspace("BT2020").build().unwrap();
    save(&source, recoloured.json());
    eventually("the old replica to go", || replica.0.is_gone());
    let stored = eventually_some("the new one", || target.open().definition(flow.id()).ok());
    assert_eq!(stored.json(), recoloured.json());
    Watcher::open(&target, flow.id()).sees_fresh_media();
}
