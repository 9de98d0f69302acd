//! The methods that all readers, or all writers, have in common.

/// Needs `fn flow(&self) -> &OpenFlow`.
macro_rules! flow_accessors {
    () => {
        /// The flow's id.
        pub fn id(&self) -> $crate::id::FlowId {
            self.flow().info.id
        }

        /// The flow's format, rate and geometry.
        pub fn info(&self) -> &$crate::info::FlowInfo {
            &self.flow().info
        }

        /// The flow's counters as they are now.
        pub fn runtime(&self) -> $crate::info::Runtime {
            self.flow().header.runtime()
        }

        /// The last grain committed, or the end of the last samples committed. `None` before the first commit.
        pub fn head(&self) -> Option<u64> {
            self.flow().header.committed_head()
        }

        /// Copies the header as the C API shows it.
        ///
        /// # Safety
        /// `out` must be valid for writing 2048 bytes.
        #[doc(hidden)]
        pub unsafe fn copy_flow_header(&self, out: *mut u8) {
            // SAFETY: the caller vouches for `out`.
            unsafe { self.flow().header.copy_info(out) }
        }
    };
}

/// Needs `fn attachment(&self) -> &Attachment`.
macro_rules! reader_accessors {
    () => {
        $crate::accessors::flow_accessors!();

        fn flow(&self) -> &$crate::store::open::OpenFlow {
            &self.attachment().flow
        }

        /// Reads the flow's stored definition.
        pub fn definition(&self) -> $crate::error::Result<$crate::definition::Definition> {
            self.attachment().definition()
        }

        /// Whether the flow has been deleted or replaced. It asks the file system; reads find out by themselves.
        pub fn is_gone(&self) -> bool {
            self.attachment().is_gone()
        }

        /// Changes how later waits spend their time, for this reader and its clones.
        pub fn set_wait_policy(&self, policy: $crate::reader_options::WaitPolicy) {
            self.attachment().set_policy(policy);
        }

        /// The switch that ends this reader's waits.
        pub fn interrupt(&self) -> &$crate::interrupt::Interrupt {
            &self.attachment().interrupt
        }

        /// The shared futex word, which changes with each commit. It is mapped read-only: only load from it.
        #[doc(hidden)]
        pub fn commit_word(&self) -> &std::sync::atomic::AtomicU32 {
            &self.flow().header.fields().commits
        }
    };
}

/// Needs `fn claim(&self) -> &Claim`.
macro_rules! writer_accessors {
    () => {
        $crate::accessors::flow_accessors!();

        fn flow(&self) -> &$crate::store::open::OpenFlow {
            &self.claim().flow
        }

        /// Whether this writer created the flow, rather than joined it.
        pub fn created(&self) -> bool {
            self.claim().created
        }

        /// Whether someone has removed the flow from the domain, so that no new reader can find it.
        /// It asks the file system.
        pub fn is_gone(&self) -> bool {
            !self.flow().is_current()
        }

        /// Changes what [`WriterOptions::keep_on_release`](crate::WriterOptions::keep_on_release) set.
        /// A device flow is never kept.
        pub fn set_keep_on_release(&self, keep: bool) {
            self.claim().set_keep_on_release(keep);
        }
    };
}

/// Needs a `ring: GrainRing` in the first field.
macro_rules! grain_ring_accessors {
    () => {
        /// The ring's geometry.
        pub fn layout(&self) -> &$crate::info::GrainLayout {
            &self.0.ring.layout
        }

        /// The payloads of a device flow.
        pub fn device_ring(&self) -> Option<&$crate::payload::DeviceRing> {
            self.0.ring.device.as_deref()
        }

        /// A slot's payload, in host or device memory.
        pub fn payload_region(&self, slot: u32) -> $crate::error::Result<$crate::payload::Region> {
            self.0.ring.region(slot)
        }

        /// Registers a host flow's payloads with a device's backend for as long as they are mapped, so
        /// that streams copy them asynchronously and at full speed. A device flow needs nothing.
        pub fn register_with(&self, device: $crate::payload::Device) -> $crate::error::Result<()> {
            self.0
                .ring
                .register_with(device)
                .map_err(|error| $crate::error::Error::payload(self.id(), error))
        }

        /// A slot's header and any host payload, for registration with a fabric.
        #[doc(hidden)]
        pub fn slot_region(&self, slot: u32) -> (*mut u8, usize) {
            self.0.ring.host_region(slot)
        }
    };
}

pub(crate) use {flow_accessors, grain_ring_accessors, reader_accessors, writer_accessors};
