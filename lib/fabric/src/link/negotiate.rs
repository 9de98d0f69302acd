//! The two values that set up a link, and the choice between the stream and libfabric.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::carrier::stream::{self, Endpoint};
use crate::carrier::{Connector, ofi};
use crate::staging::Role;
use crate::{Error, LinkOptions, Provider, Result, Transport};

/// The version of the link protocol, these two values included.
const VERSION: u32 = 2;

/// What a sending host has. It holds no secret and no resource, and can be used again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    version: u32,
    /// What the sender's options name.
    #[serde(default)]
    transport: Option<Transport>,
    #[serde(flatten)]
    ofi: ofi::Offer,
}

impl Offer {
    /// Describes this host. It loads libfabric only if `options` name a provider or
    /// [`Transport::Auto`].
    ///
    /// # Errors
    /// If libfabric is not installed or lacks the provider that is named.
    pub fn new(options: &LinkOptions) -> Result<Self> {
        let ofi = match options.named {
            Some(Transport::Provider(_)) => ofi::Offer::new(options)?,
            Some(Transport::Auto) => ofi::Offer::new(options).unwrap_or_default(),
            _ => ofi::Offer::default(),
        };
        Ok(Self {
            version: VERSION,
            transport: options.named,
            ofi,
        })
    }

    /// The libfabric providers on offer, best first.
    pub fn providers(&self) -> impl Iterator<Item = Provider> + '_ {
        self.ofi.providers()
    }
}

/// A receiver's permission for one sender to connect. It is a secret, which `Debug` does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    version: u32,
    lanes: usize,
    #[serde(flatten)]
    route: Route,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Route {
    Stream(stream::Invitation),
    Ofi(ofi::Invitation),
}

impl Invitation {
    /// What the receiver chose to carry the link.
    pub fn provider(&self) -> Transport {
        match &self.route {
            Route::Stream(_) => Transport::Stream,
            Route::Ofi(ofi) => ofi.provider.into(),
        }
    }

    /// How many lanes the link starts with.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// Where the sender will connect to, on the stream, `tcp` and `verbs`.
    pub fn address(&self) -> Option<SocketAddr> {
        match &self.route {
            Route::Stream(stream) => Some(stream.address),
            Route::Ofi(ofi) => ofi.address(),
        }
    }
}

/// Opens a receiver's end.
pub(super) fn listen(options: &LinkOptions, offer: &Offer) -> Result<(Connector, Invitation)> {
    check_version(offer.version, "sender")?;
    let invitation = |lanes, route| Invitation {
        version: VERSION,
        lanes,
        route,
    };
    let over_libfabric = |offer| {
        let (connector, ofi) = ofi::listen(options, offer)?;
        Ok((connector, invitation(ofi.lanes, Route::Ofi(ofi))))
    };
    let mut passed_over = None;
    match (offer.transport, options.named) {
        (Some(theirs @ Transport::Stream), Some(ours @ Transport::Provider(_)))
        | (Some(theirs @ Transport::Provider(_)), Some(ours @ Transport::Stream)) => {
            return Err(Error::Unavailable(format!(
                "no provider in common: the sender offers {theirs}, and the receiver {ours}"
            )));
        }
        // The sender has not looked what it has. It finds out when it connects.
        (None, Some(Transport::Provider(_))) => {
            return over_libfabric(&ofi::Offer::assumed(options)?);
        }
        (Some(Transport::Provider(_)), _) | (_, Some(Transport::Provider(_))) => {
            return over_libfabric(&offer.ofi);
        }
        (Some(Transport::Auto), None | Some(Transport::Auto)) => match over_libfabric(&offer.ofi) {
            Ok(opened) => return Ok(opened),
            Err(error) => {
                tracing::info!("libfabric cannot carry the link, so TLS does: {error}");
                passed_over = Some(format!("libfabric: {error}"));
            }
        },
        _ => {}
    }
    let (endpoint, stream) = Endpoint::listen(options)?;
    let invitation = invitation(options.lane_count()?, Route::Stream(stream));
    let mut connector = stream::connector(endpoint, Role::Target, options);
    connector.status.passed_over.extend(passed_over);
    Ok((connector, invitation))
}

/// Opens a sender's end.
pub(super) fn connect(options: &LinkOptions, invitation: &Invitation) -> Result<Connector> {
    check_version(invitation.version, "receiver")?;
    let provider = invitation.provider();
    let is_other = |named| named != provider && named != Transport::Auto;
    if options.named.is_some_and(is_other)
        || (provider != Transport::Stream && !options.allows(provider))
    {
        return Err(Error::Unavailable(format!(
            "the invitation is for {provider}, which this sender may not use"
        )));
    }
    match &invitation.route {
        Route::Stream(stream) => {
            Endpoint::invited(stream).map(|it| stream::connector(it, Role::Source, options))
        }
        Route::Ofi(ofi) => ofi::connect(options, ofi),
    }
}

fn check_version(version: u32, peer: &str) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the {peer} speaks version {version} of the link protocol, and this end {VERSION}; \
         upgrade both ends to the same release"
    )))
}
