//! The pool that the source copies into.

use grainline::payload::Device;
use gst::prelude::*;

use super::stream::{Content, Stream};
use crate::{format, gpu, gst_cuda, v210a};

/// Whole cache lines, as the mask that GStreamer takes.
const ALIGNMENT_MASK: usize = 63;

/// Leaves in `query` the one pool to use, configured, or none where buffers vary in size.
pub(super) fn decide(
    query: &mut gst::query::Allocation,
    stream: Option<&Stream>,
    pad: &gst::Pad,
) -> Result<(), String> {
    let offer = query.allocation_pools().next();
    while query.allocation_pools().next().is_some() {
        query.remove_nth_allocation_pool(0);
    }
    let (Some(stream), (Some(caps), _)) = (stream, query.get_owned()) else {
        return Ok(());
    };
    let (offered, _, min, max) = offer.unwrap_or((None, 0, 0, 0));
    let plain = || Some(gst_video::VideoBufferPool::new().upcast());
    let (pools, size) = match &stream.content {
        Content::Video(picture, _) if caps.iter().any(format::has_key) => {
            (vec![offered, plain()], v210a::frame_info(picture).size())
        }
        Content::Video(picture, device) => {
            let pools = match *device {
                Some(device) if format::is_cuda(&caps) => vec![
                    offered.filter(gst_cuda::is_cuda_pool),
                    cuda_pool(pad, device)?,
                ],
                Some(device) => vec![Some(gpu::registered_pool(device, &picture.info))],
                None => vec![offered, plain()],
            };
            (pools, picture.info.size())
        }
        Content::Audio { frame_size, .. } => (
            vec![Some(gst::BufferPool::new())],
            frame_size * stream.step as usize,
        ),
        Content::Ancillary => return Ok(()),
    };
    let size = u32::try_from(size).map_err(|_| "the buffers would be over 4 GiB")?;
    // CUDA memory has padded rows, which only the meta describes.
    let meta = query.find_allocation_meta::<gst_video::VideoMeta>();
    let with_meta = meta.is_some() || format::is_cuda(&caps);

    let configure = |pool: &gst::BufferPool| {
        let mut config = pool.config();
        config.set_params(Some(&caps), size, min, max);
        if !matches!(config.allocator(), Some((Some(_), _))) {
            let aligned =
                gst::AllocationParams::new(gst::MemoryFlags::empty(), ALIGNMENT_MASK, 0, 0);
            config.set_allocator(gst::Allocator::NONE, Some(&aligned));
        }
        if with_meta {
            config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
        }
        // A pool that adjusts the configuration refuses it once, and then takes its own version.
        let fits = || (pool.config().validate_params(Some(&caps), size, min, max)).is_ok();
        pool.set_config(config).is_ok() || (fits() && pool.set_config(pool.config()).is_ok())
    };
    let pool = pools.into_iter().flatten().find(configure);
    let pool = pool.ok_or("no buffer pool takes these caps")?;
    query.add_allocation_pool(Some(&pool), size, min, max);
    Ok(())
}

fn cuda_pool(pad: &gst::Pad, device: Device) -> Result<Option<gst::BufferPool>, String> {
    gst_cuda::library().map_or(Ok(None), |cuda| {
        cuda.pool(pad, device).map_err(|error| error.to_string())
    })
}
