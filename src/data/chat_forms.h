#pragma once

#include "data/record.h"

namespace gradatim::data {

// Templates disagree on how a message is spelled, and most drop or garble what they do not expect.
// This gives the chat in the form that the template reads:
//
//   a developer's message   stays one if the template knows that role, or else is the system's
//   parts of a content      stay if the template prints each, or else are joined
//   a call's arguments      stay an object, or become JSON text
//   no text beside calls    stays an empty string, or becomes null
//
// It throws if the template prints some call in none of these forms.
Chat fit_to_template(Chat chat, const hub::ChatTemplate& chat_template);

}  // namespace gradatim::data
