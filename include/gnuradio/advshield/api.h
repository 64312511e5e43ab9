// SPDX-License-Identifier: GPL-3.0-or-later
#pragma once

#include <gnuradio/attributes.h>

#ifdef gnuradio_advshield_EXPORTS
#define ADVSHIELD_API __GR_ATTR_EXPORT
#else
#define ADVSHIELD_API __GR_ATTR_IMPORT
#endif
