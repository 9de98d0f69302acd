//! What a node adds to its server's control API and metrics.

use std::sync::{Arc, OnceLock, Weak};

use grainline_mirror::{ApiExtension, ApiRequest, LinkStatus, metric_label};
use percent_encoding::percent_decode_str;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::commands::{Parts, Rights};
use crate::messages::Change;
use crate::{Error, OnAir, Result, Take};

const READ_ONLY: &str =
    "changing routes takes the token of --token-file, and beyond loopback HTTPS";

type Labels = Vec<(&'static str, String)>;

/// It answers once the node has started.
#[derive(Debug, Default)]
pub(crate) struct Api(pub OnceLock<Weak<Parts>>);

impl Api {
    fn node(&self) -> Option<Arc<Parts>> {
        self.0.get()?.upgrade()
    }
}

impl ApiExtension for Api {
    fn paths(&self) -> &'static [&'static str] {
        &["/v1/network", "/v1/reports", "/v1/routes"]
    }

    fn answer(&self, request: &ApiRequest) -> Result<Value, (u16, String)> {
        let node = self.node().ok_or((503, "the node is starting".into()))?;
        let parts = Vec::from_iter(request.path.split('/').skip(2));
        let decode = |name| percent_decode_str(name).decode_utf8_lossy().into_owned();
        let change = match (request.method.as_str(), &parts[..]) {
            ("GET", ["network"]) => return Ok(json!(node.directory.network())),
            ("GET", ["reports"]) => return Ok(json!({ "reports": node.reports() })),
            ("GET", ["routes"]) => return Ok(json!({ "routes": node.directory.network().routes })),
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

    fn register_metrics(&self, registry: &mut Registry) {
        let Some(node) = self.node() else { return };
        let [host_up, on_air, healthy] = <[Family<Labels, Gauge>; 3]>::default();
        let failovers = Family::<Labels, Counter>::default();
        for host in &node.directory.network().hosts {
            let labels = vec![("host", metric_label(&host.name))];
            host_up.get_or_create(&labels).set((!host.is_gone).into());
        }
        let routes = node.published.lock().offer.routes.clone();
        for route in routes.iter() {
            let (id, label) = (route.destination.to_string(), metric_label(&route.label));
            let (labels, status) = (vec![("destination", id), ("label", label)], &route.status);
            failovers.get_or_create(&labels).inc_by(status.failovers);
            for (name, role, source, fault) in [
                (
                    "main",
                    OnAir::Main,
                    &route.feed.source,
                    &status.source_fault,
                ),
                (
                    "backup",
                    OnAir::Backup,
                    &route.feed.backup,
                    &status.backup_fault,
                ),
            ] {
                let labels = [&labels[..], &[("input", name.into())]].concat();
                (on_air.get_or_create(&labels)).set((status.on_air == role).into());
                if source.is_some() {
                    healthy.get_or_create(&labels).set(fault.is_none().into());
                }
            }
        }
        let (replicas, bytes) = (Gauge::<i64>::default(), Gauge::<i64>::default());
        let demand = node.replicas.lock().demand();
        replicas.set(demand.0 as i64);
        bytes.set(demand.1 as i64);
        registry.register("host_up", "Whether a node answers", host_up);
        registry.register(
            "route_on_air",
            "Whether an input fills a destination",
            on_air,
        );
        registry.register("route_input_up", "Whether an input delivers", healthy);
        registry.register("route_failovers", "Times the backup came on air", failovers);
        registry.register(
            "demand_replicas",
            "Replicas that only readers want",
            replicas,
        );
        registry.register("demand_bytes", "The space that those take", bytes);
    }
}

fn text(request: &ApiRequest) -> Result<String> {
    let text = grainline::text::decode(&request.body);
    Ok(text
        .map_err(|cause| Error::Invalid(cause.to_string()))?
        .into())
}

fn take(destination: String, request: &ApiRequest) -> Result<Take> {
    let take: Take = serde_json::from_str(&text(request)?)
        .map_err(|cause| Error::Invalid(format!("the body is no take: {cause}")))?;
    Ok(Take {
        destination,
        ..take
    })
}
