//! The flow library's log, as GStreamer's debug category `grainline`.

use std::fmt::{Debug, Write};

use gst::{DebugLevel, DebugLogger};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, field, span};

/// Call only from the shared object, whose copy of `tracing` is its own.
pub(crate) fn start() {
    let description = Some("Grainline's flow library");
    let category = gst::DebugCategory::new("grainline", gst::DebugColorFlags::empty(), description);
    if let Ok(Ok(filter)) = std::env::var("MXL_LOG_LEVEL").map(|name| name.parse::<LevelFilter>()) {
        category.set_threshold(filter.into_level().map_or(DebugLevel::None, debug_level));
    }
    // A second call finds the first one's subscriber.
    let _ = tracing::subscriber::set_global_default(Forwarder(category));
}

fn debug_level(level: Level) -> DebugLevel {
    match level {
        Level::ERROR => DebugLevel::Error,
        Level::WARN => DebugLevel::Warning,
        Level::INFO => DebugLevel::Info,
        Level::DEBUG => DebugLevel::Debug,
        Level::TRACE => DebugLevel::Trace,
    }
}

struct Forwarder(gst::DebugCategory);

impl Subscriber for Forwarder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> tracing::subscriber::Interest {
        // The threshold can change at any time.
        tracing::subscriber::Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && self.0.above_threshold(debug_level(*metadata.level()))
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &field::Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?} "),
                name => write!(line, "{name}={value:?} "),
            };
        });
        let level = debug_level(*event.metadata().level());
        gst::log_with_level!(self.0, level, "{}", line.trim_end());
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
