#include "http/text.h"

const char fo_http_no_memory[] = "not enough memory";
