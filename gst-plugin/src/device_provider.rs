//! A device provider that lists a domain's flows as sources.

use std::collections::HashMap;

use std::sync::LazyLock;
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::{Address, Definition, Domain, FlowId, Format, Interrupt};
use gst::glib;
use gst::prelude::*;
use gst::subclass::DeviceProviderMetadata;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use crate::{format, source};

const USUAL_DOMAIN: &str = "/dev/shm/mxl";
/// How often to look for new flows and edited definitions.
const INTERVAL: Duration = Duration::from_millis(500);

glib::wrapper! {
    pub struct Provider(ObjectSubclass<imp::Provider>) @extends gst::DeviceProvider, gst::Object;
}

glib::wrapper! {
    pub struct FlowDevice(ObjectSubclass<imp::FlowDevice>) @extends gst::Device, gst::Object;
}

/// `None` for a flow that `mxlsrc` could not read.
fn device(domain: &Domain, id: FlowId, definition: &Definition) -> Option<gst::Device> {
    let mut caps = format::caps_of(definition).ok()?;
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
        .field("mxl.uri", uri)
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

    Some(device.upcast())
}

/// Each flow's definition, and its device.
type Devices = HashMap<FlowId, (Definition, gst::Device)>;

/// The domain's devices. Those in `known` are kept unless their definitions have been edited.
fn list(known: &Devices) -> Devices {
    let path = std::env::var_os("MXL_DOMAIN").filter(|path| !path.is_empty());
    let Ok(domain) = Domain::open(path.unwrap_or(USUAL_DOMAIN.into())) else {
        return Devices::new();
    };
    let entry = |id| {
        let definition = match known.get(&id) {
            None => domain.definition(id).ok()?,
            Some(entry) => match domain.edited_definition(&entry.0) {
                None => return Some((id, entry.clone())),
                Some(edited) => edited,
            },
        };
        let device = device(&domain, id, &definition)?;
        Some((id, (definition, device)))
    };
    let flows = domain.flows().unwrap_or_default();
    flows.into_iter().filter_map(entry).collect()
}

/// Brings `provider`'s devices, which are `known`, in step with the domain.
fn update(provider: &Provider, known: &mut Devices) {
    let old = std::mem::replace(known, list(known));
    for (id, (_, device)) in &old {
        if known.get(id).is_none_or(|(_, kept)| kept != device) {
            provider.device_remove(device);
        }
    }
    for (id, (_, device)) in &*known {
        if old.get(id).is_none_or(|(_, kept)| kept != device) {
            provider.device_add(device);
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
        fn metadata() -> Option<&'static DeviceProviderMetadata> {
            static METADATA: LazyLock<DeviceProviderMetadata> = LazyLock::new(|| {
                let class = "Source/Video/Audio/Metadata";
                let description = "Lists the flows in MXL_DOMAIN, or else in /dev/shm/mxl";
                DeviceProviderMetadata::new("MXL flows", class, description, "Grainline")
            });
            Some(&METADATA)
        }

        fn probe(&self) -> Vec<gst::Device> {
            let devices = list(&Devices::new()).into_values();
            devices.map(|(_, device)| device).collect()
        }

        fn start(&self) -> Result<(), gst::LoggableError> {
            let (provider, mut known) = (self.obj().clone(), Devices::new());
            // Callers expect the flows that exist to be listed when this returns.
            update(&provider, &mut known);
            let interrupt = Interrupt::new();
            let stop = interrupt.clone();
            let thread = std::thread::Builder::new()
                .name("mxl-devices".into())
                .spawn(move || {
                    while stop.sleep(INTERVAL).is_ok() {
                        update(&provider, &mut known);
                    }
                });
            let thread = thread.map_err(|error| {
                gst::loggable_error!(gst::CAT_DEFAULT, "cannot watch the domain: {error}")
            })?;
            *self.lister.lock() = Some((interrupt, thread));
            Ok(())
        }

        fn stop(&self) {
            if let Some((interrupt, thread)) = self.lister.lock().take() {
                interrupt.raise();
                // A panic there has already been printed.
                let _ = thread.join();
            }
        }
    }

    #[derive(Default)]
    pub struct FlowDevice;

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
            let source = element.downcast_ref::<source::MxlSrc>();
            let source =
                source.ok_or_else(|| glib::bool_error!("only an mxlsrc can read a flow"))?;
            let uri = self
                .obj()
                .properties()
                .and_then(|flow| flow.get::<String>("mxl.uri").ok());
            let set = source.set_uri(&uri.unwrap_or_default());
            Ok(set.map_err(|error| glib::bool_error!("{error}"))?)
        }
    }
}
