//! What a node adds to its server's control API and metrics.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use grainline_mirror::{ApiExtension, ApiRequest, LinkStatus, MetricsPage};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::messages::Change;
use crate::requests::Rights;
use crate::state::NodeState;
use crate::{Error, OnAir, Result, Route, Take};

const READ_ONLY: &str =
    "changing routes takes the token of --token-file, and beyond loopback HTTPS";

/// It answers once the node has started.
#[derive(Debug, Default)]
pub(crate) struct Api(pub OnceLock<Weak<NodeState>>);

impl Api {
    fn node(&self) -> Option<Arc<NodeState>> {
        self.0.get()?.upgrade()
    }
}

impl ApiExtension for Api {
    fn paths(&self) -> &'static [&'static str] {
        &["/v1/network", "/v1/reports", "/v1/routes"]
    }

    fn answer(&self, request: &ApiRequest) -> Result<Value, (u16, String)> {
        let node = self.node().ok_or((503, "the node is starting".into()))?;
        let segments = Vec::from_iter(request.path.split('/').skip(2));
        let decode = |name| percent_decode_str(name).decode_utf8_lossy().into_owned();
        let change = match (request.method.as_str(), &segments[..]) {
            ("GET", ["network"]) => return Ok(json!(node.context.hosts.network())),
            ("GET", ["reports"]) => return Ok(json!({ "reports": node.reports() })),
            ("GET", ["routes"]) => {
                return Ok(json!({ "routes": node.context.hosts.network().routes }));
            }
            ("POST", ["routes"]) => text(request).map(|definition| Change::Create { definition }),
            ("PUT", ["routes", name]) => take(decode(name), request).map(Change::Take),
            ("DELETE", ["routes", name]) => Ok(Change::Remove {
                destination: decode(name),
            }),
            ("DELETE", ["routes", name, "scheduled"]) => Ok(Change::Cancel {
                at: None,
                destination: decode(name),
            }),
            (_, [_] | ["routes", _] | ["routes", _, "scheduled"]) => {
                return Err((405, "this path does not take that method".into()));
            }
            _ => return Err((404, "no such path; GET / lists them".into())),
        };
        let routes = match request.may_change {
            true => change.and_then(|change| node.change(change, Rights::EveryNode)),
            false => Err(Error::Forbidden(READ_ONLY.into())),
        };
        let status = |error: &Error| match error {
            Error::Invalid(_) => 400,
            Error::Forbidden(_) => 403,
            Error::NotFound(_) => 404,
            Error::Conflict(_) => 409,
            Error::Unavailable(_) => 503,
        };
        let routes = routes.map_err(|error| (status(&error), error.to_string()))?;
        Ok(json!({ "routes": routes }))
    }

    fn links(&self) -> Vec<LinkStatus> {
        (self.node()).map_or(Vec::new(), |node| node.replicas.lock().links())
    }

    fn add_metrics(&self, page: &mut MetricsPage) -> fmt::Result {
        let Some(node) = self.node() else {
            return Ok(());
        };
        let network = node.context.hosts.network();
        let hosts = (network.hosts.iter()).map(|one| (vec![("host", one.name.clone())], one));
        let name = ("host_up", "Whether a node answers");
        page.gauge(name, &Vec::from_iter(hosts), |host| Some(!host.is_gone))?;

        let (mut routes, mut inputs) = (Vec::new(), Vec::new());
        let own = node.published.lock().offer.routes.clone();
        for route @ Route { feed, status, .. } in own.iter() {
            let id = route.destination.to_string();
            let labels = vec![("destination", id), ("label", route.label.clone())];
            for (name, role, source, fault) in [
                ("main", OnAir::Main, &feed.source, &status.source_fault),
                ("backup", OnAir::Backup, &feed.backup, &status.backup_fault),
            ] {
                let labels = [&labels[..], &[("input", name.into())]].concat();
                let is_up = source.as_ref().map(|_| fault.is_none());
                inputs.push((labels, (status.on_air == role, is_up)));
            }
            routes.push((labels, status.failovers));
        }
        let name = ("route_on_air", "Whether an input fills a destination");
        page.gauge(name, &inputs, |&(is_on_air, _)| Some(is_on_air))?;
        let name = ("route_input_up", "Whether an input delivers");
        page.gauge(name, &inputs, |&(_, is_up)| is_up)?;
        let name = ("route_failovers", "Times the backup came on air");
        page.counter(name, &routes, |&failovers| failovers)?;

        let demand = [(Vec::new(), node.replicas.lock().demand())];
        let name = ("demand_replicas", "Replicas that only readers want");
        page.gauge(name, &demand, |&(count, _)| Some(count as f64))?;
        let name = ("demand_bytes", "The space that those take");
        page.gauge(name, &demand, |&(_, bytes)| Some(bytes as f64))
    }
}

fn text(request: &ApiRequest) -> Result<String> {
    let text = grainline::text::decode(&request.body).map(String::from);
    text.map_err(|cause| Error::Invalid(cause.to_string()))
}

fn take(destination: String, request: &ApiRequest) -> Result<Take> {
    let mut take: Take = serde_json::from_str(&text(request)?)
        .map_err(|cause| Error::Invalid(format!("the body is no take: {cause}")))?;
    take.destination = destination;
    Ok(take)
}
