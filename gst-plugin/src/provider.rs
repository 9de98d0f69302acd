//! A device provider that lists a domain's flows as sources.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::{Address, Domain, Error, FlowChange, FlowId, Format, Interrupt};
use gst::glib;
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::element::locked;
use crate::{format, source};

const USUAL_DOMAIN: &str = "/dev/shm/mxl";
/// How often to look for a domain that does not exist yet.
const RETRY: Duration = Duration::from_secs(1);

glib::wrapper! {
    pub struct Provider(ObjectSubclass<imp::Provider>) @extends gst::DeviceProvider, gst::Object;
}

glib::wrapper! {
    pub struct FlowDevice(ObjectSubclass<imp::FlowDevice>) @extends gst::Device, gst::Object;
}

pub(crate) fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    // A monitor ignores providers of lower rank.
    gst::DeviceProvider::register(
        Some(plugin),
        "mxldeviceprovider",
        gst::Rank::MARGINAL,
        Provider::static_type(),
    )
}

fn domain_path() -> PathBuf {
    std::env::var_os("MXL_DOMAIN")
        .filter(|path| !path.is_empty())
        .map_or(USUAL_DOMAIN.into(), PathBuf::from)
}

/// `None` for a flow that `mxlsrc` could not read.
fn device(domain: &Domain, id: FlowId) -> Option<gst::Device> {
    let definition = domain.definition(id).ok()?;
    let mut caps = format::caps_of(&definition).ok()?;
    caps.truncate();
    let class = match definition.media().format() {
        Format::Video => "Source/Video",
        Format::Audio => "Source/Audio",
        _ => "Source/Metadata",
    };
    let uri = Address::new(domain.path(), [id]).to_string();
    // These go to terminals, and into C strings.
    let printable = |text: &str| text.replace(grainline::text::acts_on_terminal, "\u{fffd}");
    let properties = gst::Structure::builder("mxl-flow")
        .field("device.api", "mxl")
        .field("mxl.domain", domain.path().to_str()?)
        .field("mxl.flow-id", id.to_string())
        .field("mxl.uri", &uri)
        .field("mxl.description", printable(definition.description()))
        .field_if_some(
            "mxl.group-hint",
            definition.group_hints().first().map(|hint| printable(hint)),
        )
        .build();
    let device: FlowDevice = glib::Object::builder()
        .property("display-name", printable(definition.label()))
        .property("device-class", class)
        .property("caps", caps)
        .property("properties", properties)
        .build();
    device.imp().uri.get_or_init(|| uri);
    Some(device.upcast())
}

/// Keeps a provider's devices in step with the domain.
struct Lister {
    provider: Provider,
    interrupt: Interrupt,
    devices: HashMap<FlowId, gst::Device>,
    watched: Option<(Domain, grainline::FlowWatch)>,
}

impl Lister {
    /// Handles one change, if there is one within `timeout`.
    fn update(&mut self, timeout: Duration) -> Result<bool, Error> {
        let (domain, watch) = match &mut self.watched {
            Some(watched) => watched,
            None => {
                let domain = Domain::open(domain_path())?;
                let watch = domain.watch().interrupt(self.interrupt.clone());
                self.watched.insert((domain, watch))
            }
        };
        match watch.next(timeout)? {
            Some(FlowChange::Added(id)) => {
                if let Some(device) = device(domain, id) {
                    self.provider.device_add(&device);
                    self.devices.insert(id, device);
                }
            }
            Some(FlowChange::Removed(id)) => self
                .devices
                .remove(&id)
                .iter()
                .for_each(|device| self.provider.device_remove(device)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn forget_domain(&mut self) {
        self.watched = None;
        self.devices
            .drain()
            .for_each(|(_, device)| self.provider.device_remove(&device));
    }

    fn run(mut self) {
        while !self.interrupt.is_raised() {
            if self.update(RETRY).is_err() && self.interrupt.sleep(RETRY).is_ok() {
                self.forget_domain();
            }
        }
    }
}

mod imp {
    use super::*;

    #[derive(Default)]
    pub struct Provider {
        lister: Mutex<Option<(Interrupt, JoinHandle<()>)>>,
    }

    #[glib::object_subclass]
    impl ObjectSubclass for Provider {
        const NAME: &'static str = "GrainlineDeviceProvider";
        type Type = super::Provider;
        type ParentType = gst::DeviceProvider;
    }

    impl ObjectImpl for Provider {}
    impl GstObjectImpl for Provider {}

    impl DeviceProviderImpl for Provider {
        fn metadata() -> Option<&'static gst::subclass::DeviceProviderMetadata> {
            static METADATA: LazyLock<gst::subclass::DeviceProviderMetadata> =
                LazyLock::new(|| {
                    let description = "Lists the flows in MXL_DOMAIN, or else in /dev/shm/mxl";
                    gst::subclass::DeviceProviderMetadata::new(
                        "MXL flows",
                        "Source/Video/Audio/Metadata",
                        description,
                        "Grainline",
                    )
                });
            Some(&METADATA)
        }

        fn probe(&self) -> Vec<gst::Device> {
            let Ok(domain) = Domain::open(domain_path()) else {
                return Vec::new();
            };
            domain
                .flows()
                .unwrap_or_default()
                .into_iter()
                .filter_map(|id| device(&domain, id))
                .collect()
        }

        fn start(&self) -> Result<(), gst::LoggableError> {
            let interrupt = Interrupt::new();
            let provider = self.obj().clone();
            let mut lister = Lister {
                provider,
                interrupt: interrupt.clone(),
                devices: HashMap::new(),
                watched: None,
            };
            // Callers expect the flows that exist to be listed when this returns.
            while let Ok(true) = lister.update(Duration::ZERO) {}
            let thread = std::thread::Builder::new()
                .name("mxl-devices".into())
                .spawn(move || lister.run());
            let thread = thread.map_err(|error| {
                gst::loggable_error!(gst::CAT_DEFAULT, "cannot watch the domain: {error}")
            })?;
            *locked(&self.lister) = Some((interrupt, thread));
            Ok(())
        }

        fn stop(&self) {
            if let Some((interrupt, thread)) = locked(&self.lister).take() {
                interrupt.raise();
                // A panic there has already been printed.
                let _ = thread.join();
            }
        }
    }

    #[derive(Default)]
    pub struct FlowDevice {
        pub(super) uri: OnceLock<String>,
    }

    #[glib::object_subclass]
    impl ObjectSubclass for FlowDevice {
        const NAME: &'static str = "GrainlineFlowDevice";
        type Type = super::FlowDevice;
        type ParentType = gst::Device;
    }

    impl ObjectImpl for FlowDevice {}
    impl GstObjectImpl for FlowDevice {}

    impl DeviceImpl for FlowDevice {
        fn create_element(&self, name: Option<&str>) -> Result<gst::Element, gst::LoggableError> {
            let element = gst::ElementFactory::make("mxlsrc")
                .name_if_some(name)
                .build()?;
            self.reconfigure_element(&element)?;
            Ok(element)
        }

        fn reconfigure_element(&self, element: &gst::Element) -> Result<(), gst::LoggableError> {
            let (Some(source), Some(uri)) =
                (element.downcast_ref::<source::MxlSrc>(), self.uri.get())
            else {
                return Err(gst::loggable_error!(
                    gst::CAT_DEFAULT,
                    "only an mxlsrc can read a flow"
                ));
            };
            source
                .set_uri(uri)
                .map_err(|error| gst::loggable_error!(gst::CAT_DEFAULT, "{error}"))
        }
    }
}
