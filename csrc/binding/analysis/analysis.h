/* The results of analysis as plain tuples, which `_analysis.results` names. */
#ifndef TILEWRIGHT_BINDING_ANALYSIS_ANALYSIS_H
#define TILEWRIGHT_BINDING_ANALYSIS_ANALYSIS_H

#include "analysis/tensor_functions.h"
#include "binding/launch/launch.h"

/* Each returns NULL with an exception set if it fails. */
PyObject *report_to_object(const Report *report);
PyObject *choices_to_object(const ChoiceList *choices);
PyObject *passes_to_object(const Artefact *artefact);

#endif
