//! A buffer pool of frames whose memory comes from a ring or from a GPU's backend.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::glib;
use gst::subclass::prelude::*;
use gst_video::{VideoInfo, VideoMeta};

const VIDEO_META_OPTION: &str = "GstBufferPoolOptionVideoMeta";

/// What happens to a buffer that comes back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Returned {
    /// It waits for its next use.
    Recycled,
    /// It is dropped, because each use needs another slot.
    Dropped,
}

struct Supply {
    info: VideoInfo,
    returned: Returned,
    memory: Box<dyn Fn() -> Option<gst::Memory> + Send + Sync>,
}

glib::wrapper! {
    pub struct FramePool(ObjectSubclass<imp::FramePool>) @extends gst::BufferPool, gst::Object;
}

impl FramePool {
    /// `memory` gives `info.size()` bytes at a time.
    pub(crate) fn new(
        info: &VideoInfo,
        returned: Returned,
        memory: impl Fn() -> Option<gst::Memory> + Send + Sync + 'static,
    ) -> Self {
        let pool: Self = glib::Object::new();
        pool.imp().supply.get_or_init(|| Supply {
            info: info.clone(),
            returned,
            memory: Box::new(memory),
        });
        pool
    }
}

mod imp {
    use super::*;

    #[derive(Default)]
    pub struct FramePool {
        pub(super) supply: OnceLock<Supply>,
        adds_meta: AtomicBool,
    }

    impl FramePool {
        fn recycles(&self) -> bool {
            self.supply
                .get()
                .is_none_or(|supply| supply.returned == Returned::Recycled)
        }
    }

    #[glib::object_subclass]
    impl ObjectSubclass for FramePool {
        const NAME: &'static str = "GrainlineFramePool";
        type Type = super::FramePool;
        type ParentType = gst::BufferPool;
    }

    impl ObjectImpl for FramePool {}
    impl GstObjectImpl for FramePool {}

    impl BufferPoolImpl for FramePool {
        fn options() -> &'static [&'static str] {
            &[VIDEO_META_OPTION]
        }

        /// Refuses any picture but the flow's, which tells the caller to use a pool of its own.
        fn set_config(&self, config: &mut gst::BufferPoolConfigRef) -> bool {
            let (Some(supply), Some((Some(caps), size, min, max))) =
                (self.supply.get(), config.params())
            else {
                return false;
            };
            let shape = |info: &VideoInfo| (info.format(), info.width(), info.height());
            if !VideoInfo::from_caps(&caps).is_ok_and(|info| shape(&info) == shape(&supply.info)) {
                return false;
            }
            self.adds_meta
                .store(config.has_option(VIDEO_META_OPTION), Ordering::Relaxed);
            config.set_params(Some(&caps), supply.info.size() as u32, min, max);
            size as usize <= supply.info.size() && self.parent_set_config(config)
        }

        fn start(&self) -> bool {
            !self.recycles() || self.parent_start()
        }

        fn alloc_buffer(
            &self,
            _: Option<&gst::BufferPoolAcquireParams>,
        ) -> Result<gst::Buffer, gst::FlowError> {
            let supply = self.supply.get().ok_or(gst::FlowError::Error)?;
            let mut buffer = gst::Buffer::new();
            let frame = buffer.make_mut();
            frame.append_memory((supply.memory)().ok_or(gst::FlowError::Error)?);
            if self.adds_meta.load(Ordering::Relaxed) {
                VideoMeta::add_from_info(frame, gst_video::VideoFrameFlags::empty(), &supply.info)
                    .map_err(|_| gst::FlowError::Error)?;
            }
            Ok(buffer)
        }

        fn acquire_buffer(
            &self,
            params: Option<&gst::BufferPoolAcquireParams>,
        ) -> Result<gst::Buffer, gst::FlowError> {
            use gst::prelude::BufferPoolExtManual;
            match self.recycles() {
                true => self.parent_acquire_buffer(params),
                false if self.obj().is_flushing() => Err(gst::FlowError::Flushing),
                false => self.alloc_buffer(params),
            }
        }

        fn release_buffer(&self, buffer: gst::Buffer) {
            if self.recycles() {
                self.parent_release_buffer(buffer);
            }
        }
    }
}
