//! The paths of the Node API and the Connection API.

use hyper::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Refusal;
use crate::node_model::NodeModel;
use crate::resources::{CONNECTION_VERSION, Kind, NODE_VERSION, TRANSPORT, of_kind};

const MAX_BULK_ENTRIES: usize = 1000;

type Answer = Result<(u16, Value), Refusal>;

/// It may block.
pub(crate) fn answer(model: &Mutex<NodeModel>, method: &Method, path: &str, body: &[u8]) -> Answer {
    let path: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let mut model = model.lock();
    model.refresh()?;
    match (method.as_str(), &path[..]) {
        ("GET" | "HEAD", path) => Ok((200, get(&model, path)?)),
        ("OPTIONS", _) => Ok((200, json!({}))),
        ("PUT", ["x-nmos", "node", NODE_VERSION, "receivers", _, "target"]) => {
            Err(Refusal::new(501, "use the Connection API"))
        }
        ("POST", ["x-nmos", "connection", CONNECTION_VERSION, "bulk", kind]) => {
            bulk(&mut model, connectable(kind)?, body)
        }
        (
            "PATCH",
            [
                "x-nmos",
                "connection",
                CONNECTION_VERSION,
                "single",
                kind,
                id,
                "staged",
            ],
        ) => {
            let request = ((connectable(kind)?, (*id).to_owned()), parse(body)?);
            model.patch(&[request]).remove(0)
        }
        (_, path) => get(&model, path).and(Err(wrong_method())),
    }
}

fn get(model: &NodeModel, path: &[&str]) -> Result<Value, Refusal> {
    Ok(match path {
        [] => children(["x-nmos"]),
        ["x-nmos"] => children(["node", "connection"]),
        ["x-nmos", "node"] => children([NODE_VERSION]),
        ["x-nmos", "connection"] => children([CONNECTION_VERSION]),
        ["x-nmos", "node", NODE_VERSION, rest @ ..] => {
            get_resource(model, rest).ok_or_else(Refusal::not_found)?
        }
        ["x-nmos", "connection", CONNECTION_VERSION, rest @ ..] => get_connection(model, rest)?,
        _ => return Err(Refusal::not_found()),
    })
}

fn get_resource(model: &NodeModel, path: &[&str]) -> Option<Value> {
    let all = |kind| of_kind(model.resources(), kind).map(|(_, resource)| resource.clone());
    let kind = |name| Kind::of_collection(name).filter(|&kind| kind != Kind::Node);
    Some(match *path {
        [] => children([
            "self",
            "devices",
            "sources",
            "flows",
            "senders",
            "receivers",
        ]),
        ["self"] => all(Kind::Node).next()?,
        [name] => all(kind(name)?).collect(),
        [name, id] => Value::clone(model.resources().get(&(kind(name)?, id.into()))?),
        _ => return None,
    })
}

fn get_connection(model: &NodeModel, path: &[&str]) -> Result<Value, Refusal> {
    Ok(match *path {
        [] => children(["bulk", "single"]),
        ["bulk" | "single"] => children(["senders", "receivers"]),
        ["bulk", "senders" | "receivers"] => return Err(wrong_method()),
        ["single", kind] => {
            children(of_kind(model.resources(), connectable(kind)?).map(|(id, _)| id))
        }
        ["single", kind, id, ref rest @ ..] => {
            let kind = connectable(kind)?;
            let connection = model.connection(&(kind, id.into()))?;
            let parts = ["constraints", "staged", "active", "transporttype"];
            let file = (kind == Kind::Sender).then_some("transportfile");
            match rest {
                [] => children(parts.into_iter().chain(file)),
                ["constraints"] => connection.constraints(),
                ["staged"] => connection.staged.json(kind),
                ["active"] => connection.active.json(kind),
                ["transporttype"] => TRANSPORT.into(),
                _ => return Err(Refusal::not_found()),
            }
        }
        _ => return Err(Refusal::not_found()),
    })
}

fn bulk(model: &mut NodeModel, kind: Kind, body: &[u8]) -> Answer {
    #[derive(Deserialize)]
    struct Entry {
        id: String,
        params: Value,
    }

    let entries: Vec<Entry> = parse(body)?;
    if entries.len() > MAX_BULK_ENTRIES {
        let why = format!("a bulk request has at most {MAX_BULK_ENTRIES} entries");
        return Err(Refusal::new(413, why));
    }
    let request = |entry: Entry| ((kind, entry.id), entry.params);
    let requests: Vec<_> = entries.into_iter().map(request).collect();
    let results = (model.patch(&requests).into_iter().zip(requests)).map(|(answer, (key, _))| {
        let mut result = answer.map_or_else(|why| why.json(), |(code, _)| json!({ "code": code }));
        result["id"] = key.1.into();
        result
    });
    Ok((200, results.collect()))
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let text = grainline::text::decode(body).map_err(Refusal::invalid)?;
    serde_json::from_str(&text).map_err(Refusal::invalid)
}

fn connectable(collection: &str) -> Result<Kind, Refusal> {
    let kind = Kind::of_collection(collection).filter(|&kind| kind >= Kind::Sender);
    kind.ok_or_else(Refusal::not_found)
}

fn children<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    names.into_iter().map(|name| format!("{name}/")).collect()
}

fn wrong_method() -> Refusal {
    Refusal::new(405, "this path does not take that method")
}
