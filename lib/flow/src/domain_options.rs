//! A domain's `options.json`, which an operator may edit while programs run.

use std::path::Path;
use std::time::Duration;

use crate::json;
use crate::store::directory::{FlowDirectory, is_absent};
use crate::store::names::DOMAIN_OPTIONS;

const HISTORY_KEY: &str = "urn:x-mxl:option:history_duration/v1.0";
const DEFAULT_HISTORY: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(crate) struct DomainOptions {
    /// What the last read gave, so that each fault is reported once.
    text: Option<Result<Vec<u8>, String>>,
    history: Option<Duration>,
}

impl DomainOptions {
    /// Reads the file again. One that is faulty, or half saved, leaves the last setting in force.
    pub(crate) fn history(&mut self, domain: &Path) -> Duration {
        let text = FlowDirectory::open(domain)
            .and_then(|folder| match folder.read_json(DOMAIN_OPTIONS) {
                Err(error) if is_absent(&error) => Ok(b"{}".into()),
                other => other,
            })
            .map_err(|error| error.to_string());
        if self.text.replace(text.clone()).as_ref() != Some(&text) {
            let place = format!("{:?}", domain.join(DOMAIN_OPTIONS));
            match text.and_then(|bytes| parse(&bytes, &place)) {
                Ok(history) => self.history = history,
                Err(reason) => tracing::warn!("ignoring {place}: {reason}"),
            }
        }
        self.history.unwrap_or(DEFAULT_HISTORY)
    }
}

fn parse(bytes: &[u8], place: &str) -> Result<Option<Duration>, String> {
    let options = json::object(&json::decode(bytes)?)?;
    json::warn_of_unknown_keys(&options, &[HISTORY_KEY], place);
    let any = json::within(0, u64::MAX);
    let nanos = json::optional(&options, HISTORY_KEY, "a number of nanoseconds", any)?;
    if let Some(nanos @ ..1_000_000) = nanos {
        tracing::warn!("{place} sets a history of {nanos} nanoseconds; 200 ms is 200000000");
    }
    Ok(nanos.map(Duration::from_nanos))
}
