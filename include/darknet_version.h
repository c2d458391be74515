/* The version macros of hank-ai/darknet. They are expressions and not string literals, and give the version of the
 * loaded library. */
#ifndef DARKNET_VERSION_H
#define DARKNET_VERSION_H

#include "nightjar.h"

#define DARKNET_VERSION_STRING nightjar_version()
#define DARKNET_VERSION_SHORT nightjar_version()

#endif
