/* The tables that declare the API, for the tests that hold openapi.yaml and the manual to them. */
#pragma once

#define API_DESCRIBE_ROLE "--describe-api"

/* Prints the routes with their fields, and the error codes, as JSON. Returns an exit status. */
int api_describe_main(void);
