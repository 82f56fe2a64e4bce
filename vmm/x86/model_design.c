/* The names that CPU makers give their designs. */
#include "vmm/x86/model.h"

static const struct {
    bool amd;
    uint8_t family, first_model, last_model;
    const char *name;
} designs[] = {
    {false, 6, 0x3c, 0x3c, "Haswell"},
    {false, 6, 0x3f, 0x3f, "Haswell"},
    {false, 6, 0x45, 0x46, "Haswell"},
    {false, 6, 0x3d, 0x3d, "Broadwell"},
    {false, 6, 0x47, 0x47, "Broadwell"},
    {false, 6, 0x4f, 0x4f, "Broadwell"},
    {false, 6, 0x56, 0x56, "Broadwell"},
    {false, 6, 0x4e, 0x4e, "Skylake"},
    {false, 6, 0x5e, 0x5e, "Skylake"},
    {false, 6, 0x55, 0x55, "Skylake or Cascade Lake"},
    {false, 6, 0x8e, 0x8e, "Kaby Lake or Coffee Lake"},
    {false, 6, 0x9e, 0x9e, "Kaby Lake or Coffee Lake"},
    {false, 6, 0xa5, 0xa6, "Comet Lake"},
    {false, 6, 0x6a, 0x6a, "Ice Lake"},
    {false, 6, 0x6c, 0x6c, "Ice Lake"},
    {false, 6, 0x7d, 0x7e, "Ice Lake"},
    {false, 6, 0x8c, 0x8d, "Tiger Lake"},
    {false, 6, 0xa7, 0xa7, "Rocket Lake"},
    {false, 6, 0x8f, 0x8f, "Sapphire Rapids"},
    {false, 6, 0xcf, 0xcf, "Emerald Rapids"},
    {false, 6, 0xad, 0xae, "Granite Rapids"},
    {false, 6, 0xaf, 0xaf, "Sierra Forest"},
    {false, 6, 0xdd, 0xdd, "Clearwater Forest"},
    {false, 6, 0x97, 0x97, "Alder Lake"},
    {false, 6, 0x9a, 0x9a, "Alder Lake"},
    {false, 6, 0xbe, 0xbe, "Alder Lake"},
    {false, 6, 0xb7, 0xb7, "Raptor Lake"},
    {false, 6, 0xba, 0xba, "Raptor Lake"},
    {false, 6, 0xbf, 0xbf, "Raptor Lake"},
    {false, 6, 0xaa, 0xaa, "Meteor Lake"},
    {false, 6, 0xac, 0xac, "Meteor Lake"},
    {false, 6, 0xb5, 0xb5, "Arrow Lake"},
    {false, 6, 0xc5, 0xc6, "Arrow Lake"},
    {false, 6, 0xbd, 0xbd, "Lunar Lake"},
    {false, 6, 0xcc, 0xcc, "Panther Lake"},
    {true, 0x17, 0x00, 0x2f, "Zen"},
    {true, 0x17, 0x50, 0x5f, "Zen"},
    {true, 0x17, 0x30, 0xaf, "Zen 2"},
    {true, 0x19, 0x10, 0x1f, "Zen 4"},
    {true, 0x19, 0x00, 0x5f, "Zen 3"},
    {true, 0x19, 0x60, 0xaf, "Zen 4"},
    {true, 0x1a, 0x00, 0x4f, "Zen 5"},
    {true, 0x1a, 0x60, 0x7f, "Zen 5"},
};

const char *x86_model_design(const struct x86_model *model)
{
    unsigned family = model->signature >> 8 & 0xf;
    unsigned number = (model->signature >> 4 & 0xf) | (model->signature >> 12 & 0xf0);
    if (family == 0xf)
        family += model->signature >> 20 & 0xff;
    for (size_t i = 0; i < sizeof designs / sizeof *designs; i++)
        if (designs[i].amd == x86_model_is_amd(model) && designs[i].family == family &&
            number >= designs[i].first_model && number <= designs[i].last_model)
            return designs[i].name;
    return NULL;
}
