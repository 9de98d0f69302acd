# Defines mxl::mxl, mxl::mxl-fabrics, and a -headers target for each.
# Paths follow from this file's own, so the prefix can be moved.

if(TARGET mxl::mxl)
  return()
endif()

get_filename_component(_mxl_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_mxl_prefix "${_mxl_prefix}/../../.." ABSOLUTE)

foreach(_mxl_name mxl mxl-fabrics)
  add_library(mxl::${_mxl_name}-headers INTERFACE IMPORTED)
  set_target_properties(mxl::${_mxl_name}-headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_mxl_prefix}/include")

  add_library(mxl::${_mxl_name} SHARED IMPORTED)
  set_target_properties(mxl::${_mxl_name} PROPERTIES
    IMPORTED_LOCATION "${_mxl_prefix}/lib/lib${_mxl_name}.so.1.2"
    IMPORTED_SONAME "lib${_mxl_name}.so.1"
    INTERFACE_LINK_LIBRARIES mxl::${_mxl_name}-headers)
endforeach()

set_property(TARGET mxl::mxl-fabrics APPEND PROPERTY INTERFACE_LINK_LIBRARIES mxl::mxl)

unset(_mxl_name)
unset(_mxl_prefix)
