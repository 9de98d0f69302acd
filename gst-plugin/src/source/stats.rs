//! What the source has seen since it started.

/// The counts of losses are in the flow's indices: grains, fields or samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Stats {
    pub(super) attached: bool,
    pub(super) attachments: u64,
    pub(super) buffers: u64,
    /// The index at which the last buffer starts.
    pub(super) index: u64,
    /// Gone from the ring before they were read, or missed while the writer was stopped.
    pub(super) lost: u64,
    /// Skipped, flagged invalid or left unfinished by the writer.
    pub(super) invalid: u64,
    /// Lent buffers that were still held when their slot was reused.
    pub(super) overwritten: u64,
}

impl Stats {
    pub(super) fn count(&mut self, buffer: &gst::BufferRef) {
        (self.buffers, self.index) = (self.buffers + 1, buffer.offset());
    }

    pub(super) fn to_structure(self) -> gst::Structure {
        gst::Structure::builder("application/x-mxl-source-stats")
            .field("attached", self.attached)
            .field("attachments", self.attachments)
            .field("buffers", self.buffers)
            .field("index", self.index)
            .field("lost", self.lost)
            .field("invalid", self.invalid)
            .field("overwritten", self.overwritten)
            .build()
    }
}
