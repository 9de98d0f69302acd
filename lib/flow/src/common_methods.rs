//! The methods that all readers, or all writers, have in common.

/// Needs `fn flow(&self) -> &OpenFlow`.
macro_rules! flow_methods {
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

        /// Whether one of the flow's files has been found [cut short](crate::os::guard_against_truncation).
        /// It makes no system call.
        pub fn is_damaged(&self) -> bool {
            self.flow().header.is_truncated()
        }

        /// A copy of the flow's header, laid out as MXL's `mxlFlowInfo`. Its counters may be torn;
        /// [`runtime`](Self::runtime) has them whole.
        pub fn header_bytes(&self) -> [u8; 2048] {
            self.flow().header.info_bytes()
        }
    };
}

/// Needs `fn state(&self) -> &ReaderState`.
macro_rules! reader_methods {
    () => {
        $crate::common_methods::flow_methods!();

        fn flow(&self) -> &$crate::store::open::OpenFlow {
            &self.state().flow
        }

        /// Reads the flow's stored definition. If someone is saving it, this waits up to 3 seconds.
        pub fn definition(&self) -> $crate::error::Result<$crate::definition::Definition> {
            self.state().definition()
        }

        /// Whether the flow has been deleted, replaced or cut short. It asks the file system; reads find out by themselves.
        pub fn is_gone(&self) -> bool {
            self.state().is_gone()
        }

        /// Changes how later waits spend their time, for this reader and its clones.
        pub fn set_wait_policy(&self, policy: $crate::reader::options::WaitPolicy) {
            self.state().set_policy(policy);
        }

        /// The switch that ends this reader's waits.
        pub fn interrupt(&self) -> &$crate::interrupt::Interrupt {
            &self.state().interrupt
        }

        /// The futex word that changes with each commit, for [waiting on many flows](crate::os::futex::wait_any).
        pub fn commit_counter(&self) -> $crate::os::futex::Word<'_> {
            let word: &std::sync::atomic::AtomicU32 = &self.flow().header.fields().commits;
            word.into()
        }
    };
}

/// Needs `fn state(&self) -> &WriterState`.
macro_rules! writer_methods {
    () => {
        $crate::common_methods::flow_methods!();

        fn flow(&self) -> &$crate::store::open::OpenFlow {
            &self.state().flow
        }

        /// Whether this writer created the flow, rather than joined it.
        pub fn created(&self) -> bool {
            self.state().created
        }

        /// Whether someone has removed the flow from the domain or cut one of its files short, so
        /// that no new reader can open it. It asks the file system.
        pub fn is_gone(&self) -> bool {
            !self.flow().is_current() || self.is_damaged()
        }

        /// Replaces the stored definition, in one step, with one of the same id that describes the
        /// same media: only its label, tags and the like may differ.
        pub fn set_definition(
            &self,
            definition: &$crate::definition::Definition,
        ) -> $crate::error::Result<()> {
            self.state().set_definition(definition)
        }

        /// Changes what [`WriterOptions::keep_on_release`](crate::WriterOptions::keep_on_release) set.
        /// A device flow is never kept.
        pub fn set_keep_on_release(&self, keep: bool) {
            self.state().set_keep_on_release(keep);
        }
    };
}

/// Needs a `ring: GrainRing` in the first field.
macro_rules! grain_ring_methods {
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

        /// The address and length of a slot's 8192-byte header and any host payload after it, for
        /// registration with a fabric. A reader's is read-only. It panics if there is no such slot.
        pub fn slot_region(&self, slot: u32) -> (*mut u8, usize) {
            self.0.ring.host_region(slot)
        }
    };
}

pub(crate) use {flow_methods, grain_ring_methods, reader_methods, writer_methods};
