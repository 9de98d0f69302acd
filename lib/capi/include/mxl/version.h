/* The version of MXL that this library stands in for. For Grainline's own, see mxlGetGrainlineVersion. */

#pragma once

#define MXL_VERSION_MAJOR 1
#define MXL_VERSION_MINOR 2
#define MXL_VERSION_PATCH 0
#define MXL_VERSION_BUILD 0
#define MXL_VERSION_FULL "1.2.0-dev+0 gc2661a9155f7"
